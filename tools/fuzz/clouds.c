/* The coordinates and points that cases are run on. */
#include "trial.h"

#include <math.h>

enum { BATCH_ITEMS = 3, LATTICE_PITCH = 1 << 16, KEY_LIMIT = 1 << 19 };

static double within_int32(double value)
{
    return fmin(fmax(value, INT32_MIN), INT32_MAX);
}

/* In cells. About a third of the sites of a compact cloud are taken. */
static int64_t side_of(const fuzz_case *item)
{
    const double fill = item->cloud == CLOUD_BLOCK        ? 1
                        : item->cloud == CLOUD_DUPLICATES ? 20
                        : item->cloud == CLOUD_SCATTERED  ? 0.01
                                                          : 1.0 / 3;
    return (int64_t)ceil(pow((item->rows + 1) / fill / BATCH_ITEMS, 1.0 / item->dims));
}

static double batch_index(const fuzz_case *item, int64_t which)
{
    static const double gaps[][BATCH_ITEMS] = {
        {40, 0, 7}, {1023, 2, 1022}, {1024, 5, 70000}, {-1, INT32_MAX, INT32_MIN}};
    return item->cloud == CLOUD_BATCH_GAPS ? gaps[item->seed % COUNT_OF(gaps)][which]
                                           : (double)which;
}

/* Both the ends of int32 and those of the block hash's keys. */
static double centre_of(const fuzz_case *item, int axis)
{
    if (item->cloud != CLOUD_NEAR_LIMITS)
        return 0;
    const double ends[] = {0, KEY_LIMIT, -KEY_LIMIT, INT32_MAX / item->tensor_stride,
                           INT32_MIN / item->tensor_stride};
    const double end =
        ends[random_scramble((uint64_t)item->seed + (uint64_t)axis) % COUNT_OF(ends)];
    return end - copysign((double)(item->seed % 2 ? side_of(item) : 0), end);
}

static void draw_row(trial *t, double *coord, int64_t row, int64_t side)
{
    const fuzz_case *item = t->item;
    coord[0] = batch_index(item, random_below(&t->random, BATCH_ITEMS));
    if (item->cloud == CLOUD_BLOCK) {
        coord[0] = (double)(row % BATCH_ITEMS);
        row /= BATCH_ITEMS;
    }
    for (int axis = 0; axis < item->dims; axis++, row /= side) {
        const int64_t place =
            item->cloud == CLOUD_BLOCK ? row % side : random_below(&t->random, side);
        double cell = centre_of(item, axis) + (double)place - floor((double)side / 2);
        if (item->cloud == CLOUD_LATTICE)
            cell = floor(cell / 2) * LATTICE_PITCH + (double)(place % 2);
        const int64_t beside =
            item->cloud == CLOUD_UNALIGNED ? random_below(&t->random, item->tensor_stride) : 0;
        coord[1 + axis] = within_int32(cell * item->tensor_stride + (double)beside);
    }
}

values draw_coordinates(trial *t, int64_t rows)
{
    const fuzz_case *item = t->item;
    const values cloud = trial_values(t, rows, 1 + item->dims);
    const int64_t side = side_of(item);
    for (int64_t row = 0; row < rows; row++) {
        double *coord = row_of(cloud, row);
        if (item->cloud != CLOUD_SCAN) {
            draw_row(t, coord, row, side);
            continue;
        }
        const voxen_matrix *scan = t->scan;
        const int32_t *voxel = (int32_t *)scan->data + (item->seed + row) % scan->rows * scan->cols;
        for (int axis = 0; axis < item->dims && axis + 1 < scan->cols; axis++)
            coord[1 + axis] = (double)voxel[1 + axis] * item->tensor_stride;
    }
    return cloud;
}

tensor draw_points_near(trial *t, values coordinates, int64_t count, const int32_t *tensor_stride,
                        double voxel_size)
{
    const values points = trial_values(t, coordinates.rows ? count : 0, 1 + t->item->dims);
    for (int64_t row = 0; row < points.rows && coordinates.rows > 0; row++) {
        const double *near = row_of(coordinates, random_below(&t->random, coordinates.rows));
        double *point = row_of(points, row);
        point[0] = near[0];
        for (int axis = 0; axis < t->item->dims; axis++) {
            /* A quarter lie exactly on a boundary. */
            const double cells = random_between(&t->random, -0.5, 1.5);
            const double moved = random_chance(&t->random, 0.25) ? round(cells) : cells;
            point[1 + axis] = (near[1 + axis] + moved * tensor_stride[axis]) * voxel_size;
        }
    }
    return trial_upload(t, points,
                        t->item->dtype == VOXEN_F64 || t->item->variant % 3 == 0 ? VOXEN_F64
                                                                                 : VOXEN_F32);
}
