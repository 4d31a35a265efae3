/* What the public headers say about coordinates, restated without the library. Coordinates are
 * [rows, 1 + dims], offsets [volume, dims], and a missing row is -1. */
#ifndef TESTS_ENGINE_MODEL_H
#define TESTS_ENGINE_MODEL_H

#include "harness/matrix.h"

typedef struct model_set {
    test_values coordinates;
    test_values unique;
    test_values inverse;
} model_set;

/* Keeps first occurrences. */
model_set model_insert(test_values points);

/* [query rows, 1]: the first row of `coordinates` that equals each. */
test_values model_find(test_values coordinates, test_values query);

/* floor(x / t) * t for every row; duplicates stay. */
test_values model_snapped(test_values coordinates, const int32_t *tensor_stride);

/* The window's offsets in coordinate units, given the tensor stride of the finer side. */
test_values model_offsets(const voxen_window *window, int32_t dims, const int32_t *tensor_stride);

/* A geometry with unit scale and no bounds. */
voxen_geometry model_geometry(test_values offsets, bool transposed);

/* The output that the geometry generates from `in`. */
test_values model_generated(test_values in, const voxen_geometry *geometry);

/* [out rows, volume] */
test_values model_neighbours(test_values in, test_values out, const voxen_geometry *geometry);

/* A per-axis option, in which 0 means 1. */
static inline int32_t model_or_one(int32_t value)
{
    return value ? value : 1;
}

#endif
