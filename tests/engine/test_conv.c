/* What convolution promises besides the right sums. */
#include "engine/layer.h"
#include "harness/allocator.h"

#include <math.h>
#include <string.h>
#include <sys/mman.h>

/* Convolves one channel along one axis. */
static test_values convolve_line(voxen_context *ctx, test_values coordinates, test_values features,
                                 test_values kernel, voxen_window window)
{
    voxen_kernel_map *kernel_map = test_kernel_map(ctx, test_map(ctx, coordinates), NULL, window);
    const voxen_matrix in = test_upload(ctx, features, VOXEN_F32, TEST_DENSE);
    const voxen_matrix matrix = test_upload(ctx, kernel, VOXEN_F32, TEST_DENSE);
    const voxen_weights weights = voxen_weights_from_matrix(&matrix, (int32_t)kernel.rows);
    const voxen_matrix out = test_output(
        ctx, test_map_rows(ctx, voxen_kernel_map_output(kernel_map)), 1, VOXEN_F32, TEST_DENSE);
    REQUIRE_OK(ctx, voxen_conv_forward(ctx, kernel_map, &out, &in, &weights, NULL));
    return test_download(ctx, &out);
}

static void check_worked_examples(voxen_context *ctx)
{
    test_case("worked examples");
    voxen_window window = voxen_window_cube(3, 1);
    const test_values pair = VALUES(2, 0, 0, 0, 1);
    EXPECT_EQUAL("weight order",
                 convolve_line(ctx, pair, VALUES(1, 1, 0), VALUES(1, 1, 2, 3), window),
                 VALUES(1, 2, 1));
    window.transposed = true;
    EXPECT_EQUAL("a transposed kernel is not flipped",
                 convolve_line(ctx, pair, VALUES(1, 1, 0), VALUES(1, 1, 2, 3), window),
                 VALUES(1, 2, 3));
    window.transposed = false;
    window.dilation[0] = 2;
    EXPECT_EQUAL(
        "dilation",
        convolve_line(ctx, VALUES(2, 0, 0, 0, 2), VALUES(1, 1, 10), VALUES(1, 1, 1, 1), window),
        VALUES(1, 11, 11));
    for (int32_t stride = 1; stride <= 2; stride++)
        EXPECT_EQUAL("one point",
                     convolve_line(ctx, VALUES(2, 0, 5), VALUES(1, 3), VALUES(1, 10, 100),
                                   voxen_window_cube(2, stride)),
                     VALUES(1, stride == 1 ? 30 : 300));
}

static double loss_of(voxen_context *ctx, const layer *conv)
{
    const test_scope scope = test_scope_open();
    const layer_operands operands = layer_upload(ctx, conv, VOXEN_F64);
    const double loss =
        test_dot(layer_run(ctx, conv, &operands, VOXEN_PASS_FORWARD).out, conv->inputs.grad_out);
    test_scope_close(scope);
    return loss;
}

/* `variable` is one of the layer's inputs. */
static test_values finite_differences(voxen_context *ctx, const layer *conv, test_values variable)
{
    const double step = 0x1p-10;
    const test_values slopes = test_zeros(variable.rows, variable.cols);
    for (int64_t i = 0; i < variable.rows * variable.cols; i++) {
        const double value = variable.data[i];
        variable.data[i] = value + step;
        const double above = loss_of(ctx, conv);
        variable.data[i] = value - step;
        slopes.data[i] = (above - loss_of(ctx, conv)) / (2 * step);
        variable.data[i] = value;
    }
    return slopes;
}

static void check_finite_differences(voxen_context *ctx, layer_spec spec)
{
    const double tolerance = 1e-9;
    layer conv = layer_create(ctx, spec);
    test_case("%s, finite differences", conv.name);
    layer_use_fractions(&conv, VOXEN_F64);
    const layer_operands operands = layer_upload(ctx, &conv, VOXEN_F64);
    const layer_results got = layer_run(ctx, &conv, &operands, VOXEN_PASS_ALL);
    EXPECT_WITHIN("grad_in", got.grad_in, finite_differences(ctx, &conv, conv.inputs.in),
                  tolerance);
    EXPECT_WITHIN("grad_weights", got.grad_weights,
                  finite_differences(ctx, &conv, conv.inputs.weights), tolerance);
    EXPECT_WITHIN("grad_bias", got.grad_bias, finite_differences(ctx, &conv, conv.inputs.bias),
                  tolerance);
}

BACKEND_TEST(conv_examples_and_finite_differences)
{
    check_worked_examples(ctx);
    check_finite_differences(ctx, (layer_spec){SHAPE(12, 2, 2, 2), .bias = true});
    check_finite_differences(
        ctx, (layer_spec){SHAPE(12, 2, 2, 2), .stride = 2, .transposed = true, .bias = true});
    check_finite_differences(
        ctx, (layer_spec){SHAPE(8, 3, 2, 2), .stride = 2, .groups = 2, .bias = true});
}

/* With few terms the bound is tight enough to expose TF32, a 16-bit accumulator, a second rounding,
 * or weights that were cut short where they should be rounded. */
BACKEND_TEST(conv_precision)
{
    static const layer_spec specs[] = {
        {SHAPE(70, 1, 8, 8), .bias = true},
        {SHAPE(70, 2, 3, 20), .stride = 2, .narrow_weights = true, .bias = true},
        {SHAPE(200, 3, 32, 48), .bias = true},
        {SHAPE(100, 2, 160, 64), .narrow_weights = true},
    };
    for (int i = 0; i < COUNT_OF(specs); i++) {
        const test_scope scope = test_scope_open();
        layer conv = layer_create(ctx, specs[i]);
        for (int type = 0; type < TEST_FLOAT_TYPE_COUNT; type++) {
            layer_use_fractions(&conv, test_float_types[type]);
            layer_solve_fractions(&conv, test_float_types[type]);
            layer_check_routes(ctx, &conv, test_float_types[type]);
        }
        test_scope_close(scope);
    }
}

/* Kernels that stand in for a missing neighbour with some row times zero fail here, as do those
 * that read a few channels into the next row. */
BACKEND_TEST(conv_keeps_nan_to_its_neighbours)
{
    static const layer_spec specs[] = {
        {SHAPE(300, 3, 32, 32), .density = 0.1},
        {SHAPE(300, 3, 4, 20), .density = 0.1, .bias = true},
        {SHAPE(300, 2, 100, 3), .stride = 2},
        {SHAPE(300, 2, 20, 48), .stride = 2, .transposed = true, .groups = 2},
        {SHAPE(300, 1, 20, 100)},
    };
    for (int i = 0; i < COUNT_OF(specs); i++) {
        const test_scope scope = test_scope_open();
        layer conv = layer_create(ctx, specs[i]);
        const test_values matrices[] = {conv.inputs.in, conv.inputs.grad_out};
        for (int m = 0; m < COUNT_OF(matrices); m++) {
            test_row(matrices[m], 0)[0] = NAN;
            test_row(matrices[m], 64)[1] = INFINITY;
            test_row(matrices[m], matrices[m].rows - 1)[matrices[m].cols - 1] = NAN;
        }
        layer_solve(&conv);
        for (int type = 0; type < TEST_FLOAT_TYPE_COUNT; type++)
            layer_check_routes(ctx, &conv, test_float_types[type]);
        test_scope_close(scope);
    }
}

static void release_packed(void *packed)
{
    voxen_packed_weights_release(packed);
}

static void check_packed(voxen_context *ctx, const layer *conv, voxen_dtype dtype)
{
    const layer_operands operands = layer_upload(ctx, conv, dtype);
    const test_values want = layer_run(ctx, conv, &operands, VOXEN_PASS_FORWARD).out;

    /* The packed copy owes nothing to the weights that it was made from. */
    const test_scope scope = test_scope_open();
    const voxen_weights weights = layer_upload(ctx, conv, dtype).weights;
    voxen_packed_weights *packed = NULL;
    REQUIRE_OK(ctx, voxen_weights_pack(ctx, &packed, &weights, dtype));
    test_scope_close(scope);
    test_defer(release_packed, packed);

    for (int repeat = 0; repeat < 2; repeat++) {
        const voxen_matrix out = test_output(ctx, want.rows, want.cols, dtype, conv->spec.layout);
        EXPECT_OK(ctx, voxen_conv_forward_packed(ctx, conv->kernel_map, &out, &operands.in, packed,
                                                 conv->spec.bias ? &operands.bias : NULL));
        EXPECT_EQUAL("out from packed weights", test_download(ctx, &out), want);
        voxen_context_reset_routes(ctx);
    }
}

BACKEND_TEST(conv_packed_weights)
{
    static const layer_spec specs[] = {
        {SHAPE(100, 3, 4, 32), .bias = true},
        {SHAPE(100, 2, 96, 20), .stride = 2, .order = OUT_OFFSET_IN, .layout = TEST_PADDED},
        {SHAPE(100, 2, 12, 18), .groups = 3, .bias = true, .narrow_weights = true},
    };
    const test_routes routes = test_routes_of(ctx, TEST_GATHER_GEMM);
    for (int i = 0; i < COUNT_OF(specs); i++) {
        layer conv = layer_create(ctx, specs[i]);
        for (int variant = 0; variant < routes.count * TEST_FLOAT_TYPE_COUNT; variant++) {
            const voxen_dtype dtype = test_float_types[variant % TEST_FLOAT_TYPE_COUNT];
            const voxen_route route = routes.items[variant / TEST_FLOAT_TYPE_COUNT];
            test_case("%s, %s, %s", conv.name, voxen_dtype_name(dtype), test_route_name(route));
            const test_scope scope = test_scope_open();
            layer_use_fractions(&conv, dtype);
            test_use_route(ctx, route);
            check_packed(ctx, &conv, dtype);
            test_scope_close(scope);
        }
    }
}

/* Lends exactly the bytes that the query names. `ctx` makes the test's matrices. */
static void check_workspace(voxen_context *ctx, voxen_context *watched,
                            const test_allocator *allocator, const layer *conv, voxen_dtype dtype,
                            uint32_t pass)
{
    const layer_operands operands = layer_upload(ctx, conv, dtype);
    voxen_weights shape = operands.weights;
    shape.data = NULL;
    size_t bytes = SIZE_MAX;
    REQUIRE_OK(watched,
               voxen_conv_workspace(watched, conv->kernel_map, &bytes, &shape, dtype, pass));
    test_lend_workspace(ctx, watched, bytes);

    const int64_t calls = allocator->calls;
    const layer_results got = layer_run_on(ctx, watched, conv, &operands, pass);
    EXPECT_INT(allocator->calls - calls, 0);
    EXPECT_INT(voxen_context_counters(watched).read_backs, 0);
    layer_expect(conv, &got, dtype);
}

BACKEND_TEST(conv_stays_within_its_workspace)
{
    static const layer_spec specs[] = {
        {SHAPE(300, 3, 32, 32), .bias = true},
        {SHAPE(200, 5, 3, 20), .layout = TEST_MISALIGNED, .narrow_weights = true, .bias = true},
        {SHAPE(300, 2, 100, 36), .stride = 2, .transposed = true, .groups = 2,
         .layout = TEST_MISALIGNED},
        {SHAPE(300, 2, 30, 30), .groups = 30},
        {SHAPE(300, 2, 36, 60), .groups = 12},
        {SHAPE(1500, 1, 20, 12), .layout = TEST_PADDED, .bias = true},
    };
    test_allocator *allocator = NULL;
    voxen_context *watched = test_watched_context(&allocator, ctx);
    for (int i = 0; i < COUNT_OF(specs); i++) {
        layer conv = layer_create(ctx, specs[i]);
        layer_solve(&conv);
        REQUIRE_OK(ctx, voxen_kernel_map_prepare(ctx, &conv.kernel_map, 1, VOXEN_PASS_ALL));
        for (uint32_t pass = VOXEN_PASS_FORWARD; pass < VOXEN_PASS_ALL; pass *= 2) {
            const test_routes routes = test_routes_of(
                watched, pass == VOXEN_PASS_WEIGHT_GRADIENT ? TEST_PAIR_GEMM : TEST_GATHER_GEMM);
            for (int variant = 0; variant < routes.count * TEST_FLOAT_TYPE_COUNT; variant++) {
                const voxen_dtype dtype = test_float_types[variant % TEST_FLOAT_TYPE_COUNT];
                const voxen_route route = routes.items[variant / TEST_FLOAT_TYPE_COUNT];
                if (!layer_route_serves(watched, route, &conv, dtype, pass))
                    continue;
                test_case("%s, %s, pass %u, %s", conv.name, voxen_dtype_name(dtype), pass,
                          test_route_name(route));
                const test_scope scope = test_scope_open();
                test_use_route(watched, route);
                check_workspace(ctx, watched, allocator, &conv, dtype, pass);
                test_scope_close(scope);
            }
        }
    }
}

static layer_results run_afresh(voxen_context *ctx, layer_spec spec, voxen_dtype dtype)
{
    layer conv = layer_create(ctx, spec);
    layer_use_fractions(&conv, dtype);
    const layer_operands operands = layer_upload(ctx, &conv, dtype);
    return layer_run(ctx, &conv, &operands, VOXEN_PASS_ALL);
}

/* Each run builds its maps anew, and on the CPU has another number of threads. */
FAST_BACKEND_TEST(conv_repeats_bit_for_bit)
{
    static const struct {
        layer_spec spec;
        voxen_dtype dtype;
    } cases[] = {
        {{SHAPE(10000, 3, 16, 20), .stride = 2, .bias = true}, VOXEN_F32},
        {{SHAPE(10000, 3, 64, 48), .bias = true}, VOXEN_BF16},
        {{SHAPE(10000, 3, 24, 24), .groups = 24}, VOXEN_F32},
        {{SHAPE(6000, 5, 4, 32), .bias = true, .density = 0.1}, VOXEN_F16},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        const layer_results first = run_afresh(ctx, cases[i].spec, cases[i].dtype);
        for (int32_t threads = 1; threads <= 5; threads += 2) {
            const test_scope scope = test_scope_open();
            voxen_context *other = test_context_with(
                (voxen_context_options){.backend = voxen_context_backend(ctx), .threads = threads});
            const layer_results again = run_afresh(other, cases[i].spec, cases[i].dtype);
            test_case("case %d in %s, %d threads", i, voxen_dtype_name(cases[i].dtype), threads);
            EXPECT_EQUAL("out", again.out, first.out);
            EXPECT_EQUAL("grad_in", again.grad_in, first.grad_in);
            EXPECT_EQUAL("grad_weights", again.grad_weights, first.grad_weights);
            EXPECT_EQUAL("grad_bias", again.grad_bias, first.grad_bias);
            test_scope_close(scope);
        }
    }
}

/* A race between the stages of a pipelined kernel shows only now and then. */
CUDA_TEST(conv_has_no_rare_race)
{
    enum { REPEATS = 200 };
    layer conv = layer_create(ctx, (layer_spec){SHAPE(20000, 2, 64, 256), .stride = 2});
    layer_solve(&conv);
    layer_check(ctx, &conv, VOXEN_F16);

    const layer_operands operands = layer_upload(ctx, &conv, VOXEN_F16);
    const int64_t rows = conv.want.out.rows;
    const int64_t cols = conv.want.out.cols;
    const voxen_matrix out = test_output(ctx, rows, cols, VOXEN_F16, TEST_DENSE);
    uint16_t *first = test_alloc(rows * cols, sizeof *first);
    uint16_t *again = test_alloc(rows * cols, sizeof *again);
    for (int repeat = 0; repeat < REPEATS; repeat++) {
        const voxen_matrix host = voxen_host_matrix(repeat ? again : first, rows, cols, VOXEN_F16);
        REQUIRE_OK(ctx, voxen_conv_forward(ctx, conv.kernel_map, &out, &operands.in,
                                           &operands.weights, NULL));
        REQUIRE_OK(ctx, voxen_matrix_copy(ctx, &host, &out));
        if (repeat && memcmp(first, again, (size_t)(rows * cols) * sizeof *first) != 0)
            EXPECT_EQUAL(test_format("out of run %d", repeat),
                         test_decode(again, rows, cols, VOXEN_F16),
                         test_decode(first, rows, cols, VOXEN_F16));
    }
}

CUDA_TEST(conv_uses_a_tuned_kernel_by_default)
{
    static const layer_spec specs[] = {
        {SHAPE(2000, 5, 4, 32)},
        {SHAPE(2000, 1, 96, 20), .bias = true},
        {SHAPE(2000, 3, 32, 32)},
        {SHAPE(2000, 2, 128, 96), .stride = 2, .transposed = true},
    };
    const bool has_bf16 = voxen_context_has_fast_bf16(ctx);
    for (int i = 0; i < COUNT_OF(specs); i++) {
        layer conv = layer_create(ctx, specs[i]);
        layer_solve(&conv);
        for (int type = 0; type < TEST_FLOAT_TYPE_COUNT; type++) {
            const voxen_dtype dtype = test_float_types[type];
            test_use_route(ctx, TEST_DEFAULT_ROUTE);
            layer_check(ctx, &conv, dtype);
            const voxen_counters counters = voxen_context_counters(ctx);
            const int64_t *ran = counters.routes;
            const bool wanted = dtype != VOXEN_F64 && (dtype != VOXEN_BF16 || has_bf16);
            EXPECT_INT(ran[VOXEN_ROUTE_GATHER_PLAIN] > 0, !wanted);
            EXPECT_INT(ran[VOXEN_ROUTE_PAIR_PLAIN] > 0, !wanted);
        }
    }
}

CUDA_TEST(conv_gives_large_wide_products_to_cublas)
{
    if (voxen_context_force_route(ctx, VOXEN_ROUTE_GATHER_CUBLAS) != VOXEN_OK)
        test_skip("%s", voxen_context_error(ctx));
    layer conv = layer_create(ctx, (layer_spec){SHAPE(5000, 1, 64, 72), .bias = true});
    layer_solve(&conv);
    test_use_route(ctx, TEST_DEFAULT_ROUTE);
    layer_check(ctx, &conv, VOXEN_F64);
    test_expect_route(ctx, TEST_GATHER_GEMM, VOXEN_ROUTE_GATHER_CUBLAS);
    test_expect_route(ctx, TEST_PAIR_GEMM, VOXEN_ROUTE_PAIR_CUBLAS);
}

/* A column slice of `whole`, from column `*next` on, that holds `values` if they have data. */
static voxen_matrix next_slice(voxen_context *ctx, const voxen_matrix *whole, int64_t *next,
                               test_values values)
{
    voxen_matrix slice = *whole;
    slice.data = (char *)whole->data + *next * (int64_t)voxen_dtype_size(whole->dtype);
    slice.cols = values.cols;
    *next += values.cols;
    const voxen_matrix source = test_upload(ctx, values, whole->dtype, TEST_DENSE);
    REQUIRE_OK(ctx, voxen_matrix_copy(ctx, &slice, &source));
    return slice;
}

/* All four feature matrices are column slices of one whose last rows lie past element 2^31. On the
 * host only the pages that are touched exist. */
BACKEND_TEST(conv_reaches_past_two_to_the_31_elements)
{
    enum { ROWS = 70, STRIDE = 1 << 25, CHANNELS = 32 };
    const voxen_dtype dtype = VOXEN_BF16;
    const size_t bytes = (size_t)ROWS * STRIDE * voxen_dtype_size(dtype);
    voxen_matrix whole = voxen_host_matrix(NULL, ROWS, STRIDE, dtype);
    if (test_on_cuda(ctx)) {
        if (voxen_matrix_allocate(ctx, &whole, ROWS, STRIDE, dtype) == VOXEN_ERR_MEMORY)
            test_skip("%s", voxen_context_error(ctx));
    } else {
        whole.data = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        REQUIRE(whole.data != MAP_FAILED, "cannot reserve %zu bytes", bytes);
    }

    layer conv = layer_create(ctx, (layer_spec){SHAPE(ROWS, 3, CHANNELS, CHANNELS), .bias = true});
    layer_solve(&conv);
    layer_operands operands = layer_upload(ctx, &conv, dtype);
    int64_t next = 0;
    operands.in = next_slice(ctx, &whole, &next, conv.inputs.in);
    operands.grad_out = next_slice(ctx, &whole, &next, conv.inputs.grad_out);

    const test_routes gathers = test_routes_of(ctx, TEST_GATHER_GEMM);
    const test_routes pairs = test_routes_of(ctx, TEST_PAIR_GEMM);
    for (int i = 0; i < gathers.count + pairs.count; i++) {
        const voxen_route route =
            i < gathers.count ? gathers.items[i] : pairs.items[i - gathers.count];
        test_case("%s", test_route_name(route));
        test_use_route(ctx, route);
        layer_results got = layer_run(ctx, &conv, &operands, VOXEN_PASS_ALL);
        const voxen_matrix out = next_slice(ctx, &whole, &next, test_zeros(ROWS, CHANNELS));
        EXPECT_OK(ctx, voxen_conv_forward(ctx, conv.kernel_map, &out, &operands.in,
                                          &operands.weights, &operands.bias));
        got.out = test_download(ctx, &out);
        layer_expect(&conv, &got, dtype);
    }
    if (test_on_cuda(ctx))
        voxen_matrix_free(ctx, &whole);
    else
        munmap(whole.data, bytes);
}
