/* Quantizing and slicing with random data, against plain loops. */
#ifndef TESTS_ENGINE_VOXELS_H
#define TESTS_ENGINE_VOXELS_H

#include "harness/cloud.h"

typedef enum voxel_operator {
    QUANTIZE,
    QUANTIZE_GRADIENT,
    SLICE,
    SLICE_GRADIENT,
} voxel_operator;

typedef struct voxels {
    voxen_point_map *point_map;
    int64_t points;
    int64_t rows;
} voxels;

/* Inserts points of any type into a manager of their own. */
voxels voxels_of(voxen_context *ctx, test_values points, voxen_dtype dtype);

/* Runs one operator on the routes in force. Slices ignore the reduction. */
test_values voxels_run(voxen_context *ctx, const voxels *grid, voxel_operator job,
                       voxen_reduction reduction, const voxen_matrix *in, test_layout layout);

/* Checks every operator and reduction in every type and on every route, for i32 points. */
void voxels_check_all(voxen_context *ctx, const char *name, test_values points, int64_t channels,
                      test_layout layout);

#endif
