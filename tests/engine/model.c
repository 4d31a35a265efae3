#include "engine/model.h"

#include <math.h>
#include <string.h>

/* Open addressing over the rows of a matrix. A slot holds a row number plus one. */
typedef struct row_index {
    test_values rows;
    int64_t *slots;
    uint64_t size;
} row_index;

static int64_t *slot_of(const row_index *index, const double *site)
{
    const int64_t cols = index->rows.cols;
    uint64_t hash = 0;
    for (int64_t col = 0; col < cols; col++)
        hash = (hash + (hash >> 29) + (uint64_t)(int64_t)site[col]) * UINT64_C(0x9e3779b97f4a7c15);
    for (uint64_t at = hash >> 32;; at++) {
        int64_t *slot = &index->slots[at % index->size];
        int64_t col = 0;
        while (*slot && col < cols && test_row(index->rows, *slot - 1)[col] == site[col])
            col++;
        if (!*slot || col == cols)
            return slot;
    }
}

static row_index index_rows(test_values rows)
{
    const int64_t size = 4 * rows.rows + 1;
    const row_index index = {rows, test_alloc(size, sizeof(int64_t)), (uint64_t)size};
    for (int64_t row = rows.rows - 1; row >= 0; row--)
        *slot_of(&index, test_row(rows, row)) = row + 1;
    return index;
}

test_values model_find(test_values coordinates, test_values query)
{
    const test_values found = test_zeros(query.rows, 1);
    const row_index index = index_rows(coordinates);
    for (int64_t row = 0; row < query.rows; row++)
        found.data[row] = (double)(*slot_of(&index, test_row(query, row)) - 1);
    return found;
}

model_set model_insert(test_values points)
{
    const test_values first = model_find(points, points);
    model_set set = {test_zeros(points.rows, points.cols), test_zeros(points.rows, 1),
                     test_zeros(points.rows, 1)};
    int64_t rows = 0;
    for (int64_t point = 0; point < points.rows; point++) {
        if (first.data[point] < (double)point) {
            set.inverse.data[point] = set.inverse.data[(int64_t)first.data[point]];
            continue;
        }
        memcpy(test_row(set.coordinates, rows), test_row(points, point),
               (size_t)points.cols * sizeof(double));
        set.unique.data[rows] = (double)point;
        set.inverse.data[point] = (double)rows++;
    }
    set.coordinates.rows = set.unique.rows = rows;
    return set;
}

test_values model_snapped(test_values coordinates, const int32_t *tensor_stride)
{
    const test_values snapped =
        test_values_from(coordinates.data, coordinates.rows, coordinates.cols);
    for (int64_t row = 0; row < snapped.rows; row++) {
        double *site = test_row(snapped, row) + 1;
        for (int64_t axis = 0; axis < snapped.cols - 1; axis++) {
            const int32_t step = model_or_one(tensor_stride[axis]);
            site[axis] = floor(site[axis] / step) * step;
        }
    }
    return snapped;
}

static test_values cube_offsets(const int32_t *sizes, int32_t dims)
{
    int64_t volume = 1;
    for (int axis = 0; axis < dims; axis++)
        volume *= model_or_one(sizes[axis]);
    const test_values offsets = test_zeros(volume, dims);
    for (int64_t j = 0; j < volume; j++) {
        int64_t rest = j;
        for (int axis = 0; axis < dims; axis++) {
            const int32_t size = model_or_one(sizes[axis]);
            const int64_t offset = rest % size - (size % 2 ? size / 2 : 0);
            test_row(offsets, j)[axis] = (double)offset;
            rest /= size;
        }
    }
    return offsets;
}

static test_values cross_offsets(const int32_t *sizes, int32_t dims)
{
    int64_t volume = 1;
    for (int axis = 0; axis < dims; axis++)
        volume += model_or_one(sizes[axis]) - 1;
    const test_values offsets = test_zeros(volume, dims);
    int64_t j = 1;
    for (int axis = 0; axis < dims; axis++)
        for (int32_t step = 1; step < sizes[axis]; step++)
            test_row(offsets, j++)[axis] = 2 * step < sizes[axis] ? step : step - sizes[axis];
    return offsets;
}

test_values model_offsets(const voxen_window *window, int32_t dims, const int32_t *tensor_stride)
{
    const test_values offsets =
        window->region == VOXEN_REGION_CUBE ? cube_offsets(window->size, dims)
        : window->region == VOXEN_REGION_CROSS
            ? cross_offsets(window->size, dims)
            : test_decode(window->offsets, window->offset_count, dims, VOXEN_I32);
    for (int64_t j = 0; j < offsets.rows; j++)
        for (int axis = 0; axis < dims; axis++)
            test_row(offsets, j)[axis] *=
                (double)model_or_one(window->dilation[axis]) * model_or_one(tensor_stride[axis]);
    return offsets;
}

voxen_geometry model_geometry(test_values offsets, bool transposed)
{
    int32_t *list = test_alloc(offsets.rows * offsets.cols, sizeof *list);
    for (int64_t i = 0; i < offsets.rows * offsets.cols; i++)
        list[i] = (int32_t)offsets.data[i];
    return (voxen_geometry){.struct_size = sizeof(voxen_geometry),
                            .offset_count = (int32_t)offsets.rows,
                            .offsets = list,
                            .transposed = transposed};
}

test_values model_generated(test_values in, const voxen_geometry *geometry)
{
    const int64_t dims = in.cols - 1;
    test_values sites = test_zeros(in.rows * geometry->offset_count, in.cols);
    sites.rows = 0;
    for (int64_t row = 0; row < in.rows; row++) {
        for (int64_t j = 0; j < geometry->offset_count; j++) {
            double *site = test_row(sites, sites.rows);
            site[0] = test_row(in, row)[0];
            bool kept = true;
            for (int64_t axis = 0; axis < dims; axis++) {
                const double from = test_row(in, row)[1 + axis];
                const double offset = geometry->offsets[j * dims + axis];
                const double scale = model_or_one(geometry->scale[axis]);
                const double to =
                    geometry->transposed ? from * scale + offset : (from - offset) / scale;
                kept &= to == floor(to);
                kept &= !geometry->bounded ||
                        (to >= geometry->lower[axis] && to <= geometry->upper[axis]);
                site[1 + axis] = to;
            }
            sites.rows += kept;
        }
    }
    return model_insert(sites).coordinates;
}

test_values model_neighbours(test_values in, test_values out, const voxen_geometry *geometry)
{
    const int64_t dims = in.cols - 1;
    const test_values neighbours = test_filled(out.rows, geometry->offset_count, -1);
    const test_values scaled = geometry->transposed ? in : out;
    const row_index others = index_rows(geometry->transposed ? out : in);
    for (int64_t row = 0; row < scaled.rows; row++) {
        for (int64_t j = 0; j < geometry->offset_count; j++) {
            double site[1 + VOXEN_MAX_DIMS] = {test_row(scaled, row)[0]};
            for (int64_t axis = 0; axis < dims; axis++)
                site[1 + axis] =
                    test_row(scaled, row)[1 + axis] * model_or_one(geometry->scale[axis]) +
                    geometry->offsets[j * dims + axis];
            const int64_t other = *slot_of(&others, site) - 1;
            if (other >= 0 && geometry->transposed)
                test_row(neighbours, other)[j] = (double)row;
            else if (other >= 0)
                test_row(neighbours, row)[j] = (double)other;
        }
    }
    return neighbours;
}
