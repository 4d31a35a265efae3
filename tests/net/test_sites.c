/* The nodes that prune a map, or move features between a field and a map. */
#include "harness/allocator.h"
#include "net/support.h"

#include <math.h>

enum { STEP = 9 };

static voxen_value pruning(voxen_net *net, voxen_value x, voxen_value score)
{
    const voxen_value mask =
        NODE(net, "activation", (score), {"function", NUMBER(STEP)}, {"a", NUMBER(1)});
    return voxen_net_append(net, &(voxen_node){"prune", "", 2, (voxen_value[]){x, mask}, 0, NULL});
}

/* The concatenation after the pruning has a part from before it. */
static int32_t pruned(voxen_net *net, voxen_value *outputs, const void *unused)
{
    (void)unused;
    const voxen_value x = voxen_net_input(net, "x", 1), early = voxen_net_relu(net, x);
    outputs[0] = pruning(net, x, voxen_net_input(net, "score", 1));
    outputs[1] = voxen_net_concat(net, early, voxen_net_add(net, x, x));
    return 2;
}

static test_values on_x_axis(test_values xs)
{
    const test_values points = test_zeros(xs.rows, 4);
    for (int64_t row = 0; row < xs.rows; row++)
        test_row(points, row)[1] = xs.data[row];
    return points;
}

BACKEND_TEST(net_prunes_the_rows_at_or_below_a_bound_and_those_without_a_number)
{
    voxen_net *net = net_build(ctx, pruned, NULL);
    voxen_map *map = test_map(ctx, on_x_axis(VALUES(1, 9, 7, 5, 3)));
    for (int i = 0; i < TEST_FLOAT_TYPE_COUNT; i++) {
        test_case("%s", voxen_dtype_name(test_float_types[i]));
        const net_inputs inputs =
            net_inputs_from(ctx, net, map, VALUES(1, -1, 2, 3, 4, /* scores */ 2, 1, NAN, INFINITY),
                            test_float_types[i], TEST_MISALIGNED);
        voxen_run *run = net_forward(ctx, net, inputs, VOXEN_RUN_GRADIENTS);
        EXPECT_EQUAL("sites", test_coordinates(ctx, voxen_run_output(run, 0)->map),
                     on_x_axis(VALUES(1, 9, 3)));
        EXPECT_EQUAL("outputs", net_outputs(ctx, run), VALUES(1, -1, 4, 0, -2, 2, 4, 3, 6, 4, 8));
        EXPECT_EQUAL(
            "gradients",
            net_backward(ctx, run, inputs, VALUES(1, 10, 20, 1, 1, 1, 1, 1, 1, 1, 1), false),
            VALUES(1, 12, 3, 3, 23, 0, 0, 0, 0));
    }
}

static int32_t crossing(voxen_net *net, voxen_value *outputs, const void *unused)
{
    (void)unused;
    const voxen_value x = net_field_input(net, 1);
    const voxen_attribute onto = {"onto", NUMBER(x)}, corners = {"corners", NUMBER(1)};
    const voxen_value cells = outputs[0] = NODE(net, "quantize", (x), {"stride", NUMBER(2)});
    outputs[1] = NODE(net, "slice", (cells), onto);
    outputs[2] = NODE(net, "slice", (cells), onto, corners);
    outputs[3] = NODE(net, "quantize", (x), {"onto", NUMBER(cells)}, corners,
                      {"reduction", NUMBER(VOXEN_REDUCE_SUM)});
    outputs[4] = NODE(net, "global_pool", (x), {"reduction", NUMBER(VOXEN_REDUCE_MAX)});
    return 5;
}

static voxen_tensor three_points(voxen_context *ctx, voxen_point_field *field, voxen_dtype dtype)
{
    *field = (voxen_point_field){
        test_manager(ctx, 3),
        test_upload(ctx, on_x_axis(VALUES(1, 0.5, -1, 1.5)), VOXEN_F32, TEST_PADDED)};
    return (voxen_tensor){.features = test_upload(ctx, VALUES(1, 4, 8, 12), dtype, TEST_DENSE),
                          .field = field};
}

/* The cells are at 0 and -2. The points' weights are 3/4, 1/2 and 1/4 at 0, and 0, 1/2, 0 at -2. */
BACKEND_TEST(net_fields_give_the_values_derived_by_hand)
{
    voxen_net *net = net_build(ctx, crossing, NULL);
    for (int i = 0; i < TEST_FLOAT_TYPE_COUNT; i++) {
        test_case("%s", voxen_dtype_name(test_float_types[i]));
        voxen_point_field field;
        voxen_tensor input = three_points(ctx, &field, test_float_types[i]);
        const net_inputs inputs = {1, &input, {0}};
        voxen_run *run = net_forward(ctx, net, inputs, VOXEN_RUN_GRADIENTS);
        EXPECT(voxen_run_output(run, 1)->field == &field && !voxen_run_output(run, 1)->map,
               "a slice is not on the field");
        EXPECT_EQUAL("sites", test_coordinates(ctx, voxen_run_output(run, 0)->map),
                     on_x_axis(VALUES(1, 0, -2)));
        EXPECT_EQUAL("outputs", net_outputs(ctx, run),
                     VALUES(1, 8, 8, 8, 8, 8, 6, 8, 2, 10, 4, 12));
        field = (voxen_point_field){0};
        /* The cells receive 1 + 2 + 1.5 and 1 + 1 + 0.5. */
        EXPECT_EQUAL("gradients", net_backward(ctx, run, inputs, test_filled(11, 1, 1), false),
                     VALUES(1, 2.25 + 0.75, 2.5 + 1, 2.25 + 0.25 + 1));
    }
}

static int32_t misplaced(voxen_net *net, voxen_value *outputs, const void *which)
{
    const voxen_value x = net_field_input(net, 1);
    const voxen_value cells = NODE(net, "quantize", (x), {"stride", NUMBER(1)});
    const voxen_window window = voxen_window_cube(3, 1);
    switch (*(const int *)which) {
    case 0:
        outputs[0] = voxen_net_conv(net, "conv", x, 1, &window, false);
        break;
    case 1:
        outputs[0] = NODE(net, "pool", (cells), {"size", NUMBER(3)}, {"onto", NUMBER(x)});
        break;
    case 2:
        outputs[0] = NODE(net, "union", (cells, x), {"combination", NUMBER(0)});
        break;
    case 3:
        outputs[0] = pruning(net, x, x);
        break;
    case 4:
        outputs[0] = NODE(net, "slice", (x), {"onto", NUMBER(x)});
        break;
    case 5:
        outputs[0] = NODE(net, "slice", (cells), {"onto", NUMBER(cells)});
        break;
    case 6:
        outputs[0] = NODE(net, "quantize", (cells), {"stride", NUMBER(1)});
        break;
    case 7:
        outputs[0] = pruning(net, cells, x);
        break;
    default:
        outputs[0] = voxen_net_add(net, x, cells);
    }
    return 1;
}

CPU_TEST(net_names_a_field_in_place_of_a_map_and_the_reverse)
{
    static const char *const causes[] = {
        "quantize it first", "quantize it first", "quantize it first",
        "quantize it first", "quantize it first", "not on a field",
        "not on a field",    "the same field",    "the same field"};
    voxen_point_field field;
    voxen_tensor input = three_points(ctx, &field, VOXEN_F32);
    voxen_run *run;
    voxen_net *net = NULL;
    for (int which = 0; which < COUNT_OF(causes); which++) {
        test_case("graph %d", which);
        net = net_randomize(ctx, net_build(ctx, misplaced, &which), VOXEN_F32);
        EXPECT_ERROR(ctx, voxen_net_forward(ctx, net, &run, &input, 1, 0), VOXEN_ERR_ARGUMENT,
                     causes[which]);
    }

    net = net_build(ctx, crossing, NULL);
    input.features.rows = 2;
    EXPECT_ERROR(ctx, voxen_net_forward(ctx, net, &run, &input, 1, 0), VOXEN_ERR_ARGUMENT,
                 "its field has 3");
    field.points = test_upload(ctx, on_x_axis(VALUES(1, 0, NAN)), VOXEN_F32, TEST_DENSE);
    EXPECT_ERROR(ctx, voxen_net_forward(ctx, net, &run, &input, 1, 0), VOXEN_ERR_RANGE,
                 "not finite");
    field.points.dtype = VOXEN_I32;
    EXPECT_ERROR(ctx, voxen_net_forward(ctx, net, &run, &input, 1, 0), VOXEN_ERR_ARGUMENT,
                 "f32 or f64");
    input = (voxen_tensor){test_map(ctx, on_x_axis(VALUES(1, 0, 1))), .features = input.features};
    EXPECT_ERROR(ctx, voxen_net_forward(ctx, net, &run, &input, 1, 0), VOXEN_ERR_ARGUMENT,
                 "input->field must not be null");
}

FAST_BACKEND_TEST(net_with_a_field_and_pruning_survives_every_refused_allocation)
{
    test_allocator *allocator;
    voxen_context *watched = test_watched_context(&allocator, ctx);
    voxen_net *net = net_randomize(watched, net_build(watched, splat_and_prune, NULL), VOXEN_F32);
    test_random random = {1};
    voxen_point_field field = {
        .points = test_upload(ctx, test_moved(test_cloud(&random, 50, 3, 2, 0.2), 0.7, 0),
                              VOXEN_F32, TEST_DENSE)};
    const voxen_tensor input = {
        .features =
            test_upload(ctx, test_random_values(&random, 50, 3, VOXEN_F32), VOXEN_F32, TEST_DENSE),
        .field = &field};
    const int64_t bytes = allocator->bytes;
    voxen_status status = VOXEN_ERR_MEMORY;
    int64_t refusals = 0;
    for (; status == VOXEN_ERR_MEMORY; refusals++) {
        voxen_run *run;
        REQUIRE_OK(watched, voxen_manager_create(watched, &field.manager, 3));
        allocator->fail_at = allocator->calls + refusals + 1;
        status = voxen_net_forward(watched, net, &run, &input, 1, VOXEN_RUN_GRADIENTS);
        allocator->fail_at = 0;
        voxen_run_destroy(run);
        voxen_manager_release(field.manager);
        EXPECT_INT(allocator->bytes, bytes);
    }
    EXPECT_OK(watched, status);
    EXPECT(refusals > 10, "only %d allocations were refused", (int)refusals);
}
