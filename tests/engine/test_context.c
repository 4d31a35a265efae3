/* Contexts, matrices and the testing interface. */
#include "harness/allocator.h"
#include "harness/compare.h"
#include "harness/routes.h"

#include <math.h>
#include <string.h>

HOST_TEST(base_names)
{
    EXPECT(strspn(voxen_version(), "0123456789.") >= strlen("0.0.0"), "the version is \"%s\"",
           voxen_version());
    for (voxen_status status = VOXEN_OK; status <= VOXEN_ERR_FORMAT; status++)
        for (voxen_status other = status + 1; other <= VOXEN_ERR_FORMAT + 1; other++)
            EXPECT(strcmp(voxen_status_name(status), voxen_status_name(other)) != 0,
                   "statuses %d and %d have one name", status, other);
    for (voxen_route route = 0; route < VOXEN_ROUTE_COUNT; route++)
        for (voxen_route other = route + 1; other <= VOXEN_ROUTE_COUNT; other++)
            EXPECT(strcmp(voxen_route_name(route), voxen_route_name(other)) != 0,
                   "routes %d and %d have one name", route, other);
    static const struct {
        const char *name;
        size_t size;
    } types[] = {{"f32", 4}, {"f16", 2}, {"bf16", 2}, {"f64", 8}, {"i32", 4}, {"unknown", 0}};
    for (int i = 0; i < COUNT_OF(types); i++) {
        EXPECT_TEXT(voxen_dtype_name((voxen_dtype)i), types[i].name);
        EXPECT_INT(voxen_dtype_size((voxen_dtype)i), types[i].size);
    }
}

HOST_TEST(context_defaults_and_fallback)
{
    voxen_context *ctx = NULL;
    REQUIRE(voxen_context_create(&ctx, NULL, NULL) == VOXEN_OK, "no default context");
    EXPECT_INT(voxen_context_backend(ctx), VOXEN_BACKEND_CPU);
    EXPECT_TEXT(voxen_context_error(ctx), "");
    voxen_context_destroy(ctx);

    /* No machine has this GPU. */
    voxen_context_options options = {sizeof options, VOXEN_BACKEND_CUDA, .device_index = 9999};
    voxen_error error = {{0}};
    EXPECT(voxen_context_create(&ctx, &options, &error) != VOXEN_OK && !ctx, "GPU 9999 opened");
    EXPECT(error.message[0], "there is no message");
    options.backend = VOXEN_BACKEND_AUTO;
    ctx = test_context_with(options);
    EXPECT_INT(voxen_context_backend(ctx), VOXEN_BACKEND_CPU);
    EXPECT(strstr(voxen_context_description(ctx), "no GPU"), "\"%s\" gives no reason",
           voxen_context_description(ctx));
}

static void expect_refused(const void *options, voxen_status status, const char *words)
{
    voxen_context *ctx = NULL;
    voxen_error error = {{0}};
    EXPECT_INT(voxen_context_create(&ctx, options, &error), status);
    EXPECT(!ctx && strstr(error.message, words), "\"%s\" is missing from \"%s\"", words,
           error.message);
    EXPECT_INT(voxen_context_create(&ctx, options, NULL), status);
}

HOST_TEST(context_options)
{
    const size_t size = sizeof(voxen_context_options);
    const voxen_allocator half = {.allocate = test_allocator_callbacks(NULL).allocate};
    expect_refused(&(voxen_context_options){0}, VOXEN_ERR_ARGUMENT, "struct_size");
    expect_refused(&(voxen_context_options){size, .backend = 17}, VOXEN_ERR_ARGUMENT, "17");
    expect_refused(&(voxen_context_options){size, .threads = -2}, VOXEN_ERR_ARGUMENT, "threads");
    expect_refused(&(voxen_context_options){size, .device_index = -1}, VOXEN_ERR_ARGUMENT,
                   "device_index");
    expect_refused(&(voxen_context_options){size, .allocator = half}, VOXEN_ERR_ARGUMENT,
                   "release");
    expect_refused(&(voxen_context_options){size, .stream = (void *)&half}, VOXEN_ERR_ARGUMENT,
                   "stream");
    EXPECT_INT(voxen_context_create(NULL, NULL, NULL), VOXEN_ERR_ARGUMENT);

    test_case("structs from other releases");
    struct {
        voxen_context_options known;
        int64_t added;
    } newer = {{sizeof newer, .backend = VOXEN_BACKEND_REFERENCE}, 0};
    const voxen_context_options older = {offsetof(voxen_context_options, threads),
                                         VOXEN_BACKEND_REFERENCE, .threads = -2};
    const voxen_context_options *const accepted[] = {&newer.known, &older};
    for (int i = 0; i < COUNT_OF(accepted); i++) {
        voxen_context *ctx = NULL;
        EXPECT_INT(voxen_context_create(&ctx, accepted[i], NULL), VOXEN_OK);
        EXPECT_INT(voxen_context_backend(ctx), VOXEN_BACKEND_REFERENCE);
        voxen_context_destroy(ctx);
    }
    newer.added = 1;
    expect_refused(&newer, VOXEN_ERR_UNSUPPORTED, "upgrade");
}

static void check_allocation(voxen_context *ctx)
{
    test_case("allocation");
    test_allocator *allocator = NULL;
    voxen_context *watched = test_watched_context(&allocator, ctx);
    const int64_t before = allocator->bytes;
    voxen_context_reset_counters(watched);
    voxen_matrix matrix = {0};
    REQUIRE_OK(watched, voxen_matrix_allocate(watched, &matrix, 5, 7, VOXEN_F64));
    EXPECT(matrix.rows == 5 && matrix.cols == 7 && matrix.stride == 7 && matrix.dtype == VOXEN_F64,
           "the view is wrong");
    EXPECT_INT(matrix.device.type, test_on_cuda(ctx) ? VOXEN_DEVICE_CUDA : VOXEN_DEVICE_CPU);
    EXPECT_INT(allocator->bytes - before, 280);
    EXPECT_INT(voxen_context_counters(watched).bytes, allocator->bytes);
    EXPECT_INT(voxen_context_counters(watched).allocations, 1);
    voxen_matrix_free(watched, &matrix);
    EXPECT(!matrix.data && !matrix.rows, "the view was not zeroed");
    voxen_matrix_free(watched, &matrix);
    EXPECT_INT(allocator->bytes, before);
    EXPECT_INT(voxen_context_counters(watched).peak_bytes, before + 280);
    voxen_context_reset_counters(watched);
    EXPECT_INT(voxen_context_counters(watched).peak_bytes, before);

    REQUIRE_OK(watched, voxen_matrix_allocate(watched, &matrix, 0, 7, VOXEN_F16));
    EXPECT_INT(matrix.cols, 7);
    voxen_matrix_free(watched, &matrix);
    EXPECT_INT(voxen_context_counters(watched).allocations, 0);
}

static void check_timer_and_routes(voxen_context *ctx)
{
    test_case("timer and routes");
    double seconds = -1;
    REQUIRE_OK(ctx, voxen_timer_start(ctx, 1e-3));
    test_upload(ctx, test_zeros(1000, 100), VOXEN_F32, TEST_DENSE);
    REQUIRE_OK(ctx, voxen_timer_stop(ctx, &seconds));
    EXPECT(seconds > 0 && seconds < 60, "an upload took %g s", seconds);

    const voxen_backend backend = voxen_context_backend(ctx);
    static const voxen_route always_on_cuda[] = {VOXEN_ROUTE_GATHER_PLAIN, VOXEN_ROUTE_PAIR_PLAIN,
                                                 VOXEN_ROUTE_TABLE_BLOCKS, VOXEN_ROUTE_TABLE_HASH,
                                                 VOXEN_ROUTE_SEGMENT_KERNEL};
    for (int i = 0; i < COUNT_OF(always_on_cuda); i++)
        EXPECT_INT(voxen_context_force_route(ctx, always_on_cuda[i]),
                   backend == VOXEN_BACKEND_CUDA ? VOXEN_OK : VOXEN_ERR_UNSUPPORTED);
    EXPECT_INT(voxen_context_force_route(ctx, VOXEN_ROUTE_CPU_PORTABLE),
               backend == VOXEN_BACKEND_CPU ? VOXEN_OK : VOXEN_ERR_UNSUPPORTED);
}

BACKEND_TEST(context_memory_and_counters)
{
    EXPECT(voxen_context_description(ctx)[0], "the description is empty");
    check_allocation(ctx);
    check_timer_and_routes(ctx);
}

/* Other tests pass over a route that is refused. This one makes that visible. */
CUDA_TEST(context_has_every_gpu_route)
{
    for (voxen_route route = 0; route < VOXEN_ROUTE_CPU_AVX512; route++) {
        const voxen_status status = voxen_context_force_route(ctx, route);
        if (status == VOXEN_ERR_UNSUPPORTED)
            test_skip("route %s is untested: %s", voxen_route_name(route),
                      voxen_context_error(ctx));
        EXPECT_OK(ctx, status);
    }
}

/* Ties, near ties that a second rounding would spoil, subnormals and the ends of each range. */
static test_values awkward_values(void)
{
    const test_values edges =
        VALUES(1, 0, 1, 1 + 0x1p-11, 1 + 0x3p-11, 1 + 0x1p-11 + 0x1p-40, 1 + 0x1p-8, 1 + 0x3p-8,
               1 + 0x1p-8 + 0x1p-40, 1 + 0x1p-24, 65504, 65519.99, 65520, 0x1p-14, 0x1p-24, 0x1p-25,
               0x1.0001p-25, 0x1p-126, 0x1p-133, 0x1p-149, 0x1.fep127, 0x1.ffp127, 1e300, 1e-300,
               INFINITY);
    test_random random = {17};
    const test_values values = test_zeros(37, 19);
    for (int64_t i = 0; i < values.rows * values.cols; i++) {
        const double size = ldexp(test_uniform(&random, 1, 2), (int)test_integer(&random, -28, 17));
        values.data[i] = (i / 2 < edges.rows ? edges.data[i / 2] : size) * (i % 2 ? -1 : 1);
    }
    return values;
}

static void check_conversion(voxen_context *ctx, voxen_context *host, voxen_dtype from,
                             voxen_dtype to, test_layout layout)
{
    const test_scope scope = test_scope_open();
    const test_values values = from == VOXEN_I32 ? VALUES(2, INT32_MIN, INT32_MAX, -1, 0x7fc00001)
                                                 : test_rounded(awkward_values(), from);
    const test_values want = test_rounded(values, to);
    const struct {
        const char *name;
        voxen_context *from;
        voxen_context *to;
    } ways[] = {
        {"on the device", ctx, ctx}, {"to the device", host, ctx}, {"to the host", ctx, host}};
    for (int i = 0; i < COUNT_OF(ways); i++) {
        test_case("%s to %s, %s, %s", voxen_dtype_name(from), voxen_dtype_name(to),
                  test_layout_name(layout), ways[i].name);
        const voxen_matrix source = test_upload(ways[i].from, values, from, layout);
        const voxen_matrix target = test_output(ways[i].to, want.rows, want.cols, to,
                                                (test_layout)((layout + i) % TEST_LAYOUT_COUNT));
        EXPECT_OK(ctx, voxen_matrix_copy(ctx, &target, &source));
        EXPECT_EQUAL("the copy", test_download(ways[i].to, &target), want);
    }
    if (from != VOXEN_I32) {
        const voxen_matrix nan = test_upload(ctx, VALUES(1, NAN), from, layout);
        const voxen_matrix target = test_upload(ctx, VALUES(1, 0), to, layout);
        EXPECT_OK(ctx, voxen_matrix_copy(ctx, &target, &nan));
        EXPECT(isnan(test_download(ctx, &target).data[0]), "NaN was lost");
    }
    test_scope_close(scope);
}

BACKEND_TEST(matrix_copies_and_conversions)
{
    voxen_context *host = test_context(VOXEN_BACKEND_REFERENCE);
    for (test_layout layout = 0; layout < TEST_LAYOUT_COUNT; layout++) {
        check_conversion(ctx, host, VOXEN_I32, VOXEN_I32, layout);
        for (int from = 0; from < TEST_FLOAT_TYPE_COUNT; from++)
            for (int to = 0; to < TEST_FLOAT_TYPE_COUNT; to++)
                check_conversion(ctx, host, test_float_types[from], test_float_types[to], layout);
    }
    test_case("empty matrices");
    const voxen_matrix no_rows = voxen_device_matrix(ctx, NULL, 0, 3, VOXEN_F32);
    const voxen_matrix no_cols = voxen_device_matrix(ctx, NULL, 3, 0, VOXEN_F32);
    EXPECT_OK(ctx, voxen_matrix_copy(ctx, &no_rows, &no_rows));
    EXPECT_OK(ctx, voxen_matrix_copy(ctx, &no_cols, &no_cols));
}
