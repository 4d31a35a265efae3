/* What differs between cards: their profiles, the kernels that each takes, and TF32. */
#include "engine/layer.h"

#include <stdlib.h>
#include <string.h>

typedef struct card {
    const char *name;
    voxen_route f16, bf16, f32, tf32; /* Of a wide gather. Its weight gradient takes the twin. */
} card;

#define MMA VOXEN_ROUTE_GATHER_MMA
#define PLAIN VOXEN_ROUTE_GATHER_PLAIN
#define SCALAR VOXEN_ROUTE_GATHER_SCALAR
#define WGMMA VOXEN_ROUTE_GATHER_WGMMA

static const card CARDS[] = {
    {"", WGMMA, WGMMA, WGMMA, WGMMA},   {"v100", MMA, PLAIN, SCALAR, SCALAR},
    {"T4", MMA, PLAIN, SCALAR, SCALAR}, {"a100", MMA, MMA, MMA, MMA},
    {"orin", MMA, MMA, SCALAR, MMA},    {"rtx40", MMA, MMA, SCALAR, MMA},
    {"rtx50", MMA, MMA, SCALAR, MMA},
};

/* Each test is a process of its own, so the variable need not be restored. */
static voxen_context *open_card(const char *name)
{
    unsetenv("VOXEN_CARD");
    if (!test_has_route(test_context(VOXEN_BACKEND_CUDA), WGMMA))
        test_skip("card profiles need a Hopper card and code for sm_90a");
    setenv("VOXEN_CARD", name, 1);
    return test_context(VOXEN_BACKEND_CUDA);
}

static voxen_route pair_twin(voxen_route gather)
{
    return gather == WGMMA    ? VOXEN_ROUTE_PAIR_WGMMA
           : gather == MMA    ? VOXEN_ROUTE_PAIR_MMA
           : gather == SCALAR ? VOXEN_ROUTE_PAIR_SCALAR
                              : VOXEN_ROUTE_PAIR_PLAIN;
}

static void check_default(voxen_context *ctx, const layer *conv, voxen_dtype dtype,
                          voxen_route gather, voxen_route pair)
{
    test_use_route(ctx, TEST_DEFAULT_ROUTE);
    layer_check(ctx, conv, dtype);
    test_case("%s, %s", voxen_context_description(ctx), voxen_dtype_name(dtype));
    test_expect_route(ctx, TEST_GATHER_GEMM, gather);
    test_expect_route(ctx, TEST_PAIR_GEMM, pair);
}

CUDA_TEST(cards_take_their_own_kernels)
{
    (void)ctx;
    for (int i = 0; i < COUNT_OF(CARDS); i++) {
        const card *want = &CARDS[i];
        const test_scope scope = test_scope_open();
        voxen_context *gpu = open_card(want->name);
        EXPECT_INT(strstr(voxen_context_description(gpu), "VOXEN_CARD") != NULL, i > 0);
        EXPECT_INT(voxen_context_has_fast_bf16(gpu), want->bf16 != PLAIN);
        layer conv = layer_create(gpu, (layer_spec){SHAPE(300, 2, 128, 96), .bias = true});
        layer_solve(&conv);
        check_default(gpu, &conv, VOXEN_F16, want->f16, pair_twin(want->f16));
        check_default(gpu, &conv, VOXEN_BF16, want->bf16, pair_twin(want->bf16));
        check_default(gpu, &conv, VOXEN_F32, want->f32, pair_twin(want->f32));
        check_default(gpu, &conv, VOXEN_F64, PLAIN, pair_twin(PLAIN));
        voxen_context_allow_tf32(gpu, true);
        check_default(gpu, &conv, VOXEN_F32, want->tf32,
                      pair_twin(want->tf32 == WGMMA ? MMA : want->tf32));
        test_scope_close(scope);
    }
}

CUDA_TEST(cards_with_an_unknown_name_are_refused)
{
    (void)ctx;
    setenv("VOXEN_CARD", "rtx4090", 1);
    const voxen_context_options options = {sizeof options, .backend = VOXEN_BACKEND_CUDA};
    voxen_context *refused = NULL;
    voxen_error error;
    EXPECT_INT(voxen_context_create(&refused, &options, &error), VOXEN_ERR_ARGUMENT);
    EXPECT(strstr(error.message, "'rtx4090'; use v100"), "%s", error.message);
}

CUDA_TEST(cards_without_bf16_give_wide_products_to_cublas)
{
    (void)ctx;
    voxen_context *gpu = open_card("t4");
    if (!test_has_route(gpu, VOXEN_ROUTE_GATHER_CUBLAS))
        test_skip("%s", voxen_context_error(gpu));
    layer conv = layer_create(gpu, (layer_spec){SHAPE(5000, 1, 64, 72), .bias = true});
    layer_solve(&conv);
    check_default(gpu, &conv, VOXEN_BF16, VOXEN_ROUTE_GATHER_CUBLAS, VOXEN_ROUTE_PAIR_CUBLAS);
}

static layer_results run_features(voxen_context *ctx, layer_spec spec, voxen_dtype dtype,
                                  int32_t multiprocessors)
{
    REQUIRE_OK(ctx, voxen_context_limit_multiprocessors(ctx, multiprocessors));
    layer conv = layer_create(ctx, spec);
    layer_use_fractions(&conv, dtype);
    const layer_operands operands = layer_upload(ctx, &conv, dtype);
    return layer_run(ctx, &conv, &operands, VOXEN_PASS_FORWARD | VOXEN_PASS_INPUT_GRADIENT);
}

/* So a row's result does not depend on how many rows its cloud has. */
CUDA_TEST(cards_give_the_same_bits_in_every_tile)
{
    static const layer_spec spec = {SHAPE(600, 3, 96, 128)};
    for (int variant = 0; variant < 3; variant++) {
        const voxen_dtype dtype = variant == 0 ? VOXEN_F16 : VOXEN_F32;
        test_case("variant %d", variant);
        voxen_context_allow_tf32(ctx, variant == 2);
        const layer_results narrow = run_features(ctx, spec, dtype, INT32_MAX);
        const layer_results wide = run_features(ctx, spec, dtype, 1);
        EXPECT_EQUAL("out", wide.out, narrow.out);
        EXPECT_EQUAL("grad_in", wide.grad_in, narrow.grad_in);
    }
}

/* Each integer becomes a slightly smaller number, which TF32 rounds back to it. */
static void shrink(test_values values)
{
    for (int64_t i = 0; i < values.rows * values.cols; i++)
        values.data[i] *= 1 - 0x1p-13;
}

/* Operands that were cut short, or not rounded at all, would not give the integers' results.
 * TF32 came with the same cards as bf16. */
BACKEND_TEST(tf32_rounds_operands_only_when_allowed)
{
    static const layer_spec specs[] = {{SHAPE(200, 2, 64, 96)}, {SHAPE(200, 3, 3, 20)}};
    for (int i = 0; i < COUNT_OF(specs); i++) {
        layer conv = layer_create(ctx, specs[i]);
        layer_solve(&conv);
        shrink(conv.inputs.in);
        shrink(conv.inputs.weights);
        shrink(conv.inputs.grad_out);
        voxen_context_allow_tf32(ctx, true);
        if (voxen_context_has_fast_bf16(ctx)) {
            layer_check(ctx, &conv, VOXEN_F32);
            voxen_context_allow_tf32(ctx, false);
        }
        layer_solve_fractions(&conv, VOXEN_F32);
        layer_check(ctx, &conv, VOXEN_F32);
    }
}

static void release_packed(void *packed)
{
    voxen_packed_weights_release(packed);
}

BACKEND_TEST(tf32_weights_are_refused_once_it_is_off)
{
    const bool is_rounded = voxen_context_has_fast_bf16(ctx);
    const layer conv = layer_create(ctx, (layer_spec){SHAPE(70, 2, 8, 8)});
    const layer_operands operands = layer_upload(ctx, &conv, VOXEN_F32);
    const voxen_matrix out = test_output(ctx, operands.grad_out.rows, 8, VOXEN_F32, TEST_DENSE);
    voxen_packed_weights *packed = NULL;
    voxen_context_allow_tf32(ctx, true);
    REQUIRE_OK(ctx, voxen_weights_pack(ctx, &packed, &operands.weights, VOXEN_F32));
    test_defer(release_packed, packed);
    EXPECT_OK(ctx,
              voxen_conv_forward_packed(ctx, conv.kernel_map, &out, &operands.in, packed, NULL));
    voxen_context_allow_tf32(ctx, false);
    EXPECT_ERROR(ctx,
                 voxen_conv_forward_packed(ctx, conv.kernel_map, &out, &operands.in, packed, NULL),
                 is_rounded ? VOXEN_ERR_ARGUMENT : VOXEN_OK, is_rounded ? "pack them again" : "");
}

CUDA_TEST(cards_run_without_dependent_launches)
{
    const layer_spec spec = {SHAPE(3000, 3, 64, 64)};
    const layer_results early = run_features(ctx, spec, VOXEN_F16, INT32_MAX);
    setenv("VOXEN_DEPENDENT_LAUNCH", "0", 1);
    const layer_results late =
        run_features(test_context(VOXEN_BACKEND_CUDA), spec, VOXEN_F16, INT32_MAX);
    EXPECT_EQUAL("out", late.out, early.out);
}

/* The GPU is kept busy, so that a copy that was only queued would read the spoilt values. */
CUDA_TEST(cards_have_read_a_pageable_source_on_return)
{
    enum { COUNT = 1000 };
    float *source = test_alloc(COUNT, sizeof *source);
    for (int i = 0; i < COUNT; i++)
        source[i] = 7;
    const voxen_matrix host = voxen_host_matrix(source, 1, COUNT, VOXEN_F32);
    const voxen_matrix copy = test_output(ctx, 1, COUNT, VOXEN_F32, TEST_DENSE);
    REQUIRE_OK(ctx, voxen_timer_start(ctx, 0.01));
    REQUIRE_OK(ctx, voxen_matrix_copy(ctx, &copy, &host));
    memset(source, 0, COUNT * sizeof *source);
    EXPECT_EQUAL("the copy", test_download(ctx, &copy), test_filled(1, COUNT, 7));
}
