/* The part that the tables of gather and pair kernels share: when a row of them is taken. */
#ifndef VOXEN_CUDA_CHOICE_H
#define VOXEN_CUDA_CHOICE_H

#include "cuda/runtime/device.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
    VOXEN_TAKES_F16 = 1 << VOXEN_F16,
    VOXEN_TAKES_16_BIT = VOXEN_TAKES_F16 | 1 << VOXEN_BF16,
    VOXEN_TAKES_F32 = 1 << VOXEN_F32,
    VOXEN_TAKES_ALL = VOXEN_TAKES_16_BIT | VOXEN_TAKES_F32 | 1 << VOXEN_F64,
};

/* The code that has a kernel. */
typedef enum voxen_generation {
    VOXEN_ON_ALL,
    VOXEN_ON_VOLTA,
    VOXEN_ON_TURING,
    VOXEN_BEFORE_AMPERE,
    VOXEN_FROM_AMPERE,
    VOXEN_ON_HOPPER,
} voxen_generation;

/* Row counts do not decide, since weights are packed before those are known. */
typedef bool voxen_shape_test(const voxen_cuda_card *card, const voxen_gemm_shape *shape);

typedef struct voxen_kernel_rule {
    voxen_route route;
    voxen_generation generation;
    uint32_t types;          /* VOXEN_TAKES_ bits. */
    bool is_tf32;            /* Then the context must allow that. */
    voxen_shape_test *takes; /* Whether it can run the shape. Null: any. */
    voxen_shape_test *suits; /* Whether it should, unless its route is forced. Null: always. */
} voxen_kernel_rule;

/* The index of a table's first row that is forced, or else of the first that suits. Its `count`
 * rules lie `pitch` bytes apart. */
int32_t voxen_choose_kernel(const voxen_context *ctx, const voxen_kernel_rule *rules, size_t pitch,
                            size_t count, const voxen_gemm_shape *shape);

#define VOXEN_CHOOSE_KERNEL(ctx, table, shape)                                                     \
    voxen_choose_kernel((ctx), &(table)->rule, sizeof *(table), sizeof(table) / sizeof *(table),   \
                        (shape))

bool voxen_has_generation(voxen_cuda_code code, voxen_generation generation);

/* Narrow groups are bundled: several become one group of at most 32 channels a side, with zeros
 * between them, which fills the smallest tile. This is how many make a bundle. */
enum { VOXEN_BUNDLE_CHANNELS = 32 };
int32_t voxen_bundle_size(const voxen_gemm_shape *shape);

/* Tests for the tables. */
voxen_shape_test voxen_has_one_group, voxen_has_wide_groups, voxen_has_single_channels;
voxen_shape_test voxen_favours_f32_parts, voxen_only_if_forced;

#ifdef __cplusplus
}
#endif

#endif
