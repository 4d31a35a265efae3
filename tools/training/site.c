#include "site.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    SAMPLES = 1024,
    CELLS_PER_CROP = 8,
    MAX_CELLS = 1024,
    SPARE_CELLS = 1024,
    CELLS_PER_POINT = 4
};

static bool is_finite(const voxen_matrix *features, int64_t point)
{
    return !isnan(((const float *)features->data)[point * features->cols]);
}

/* From a sample of the points, so that a few strays stretch neither the grid nor the origin. */
static void lay_grid(site *place, double middle[AXES], const double *positions,
                     const voxen_matrix *features, double crop_width)
{
    double samples[AXES][SAMPLES] = {{0}}, spans[AXES];
    int count = 0;
    for (int64_t i = 0, seen = 0; i < features->rows; i++) {
        if (!is_finite(features, i) || seen++ % (place->points / SAMPLES + 1) != 0)
            continue;
        for (int axis = 0; axis < AXES; axis++)
            samples[axis][count] = positions[i * AXES + axis];
        count++;
    }
    for (int axis = 0; axis < AXES; axis++) {
        qsort(samples[axis], (size_t)count, sizeof(double), cli_compare_doubles);
        middle[axis] = samples[axis][count / 2];
        spans[axis] = samples[axis][count > 0 ? count - 1 : 0] - samples[axis][0];
    }
    place->cell_size = fmax(crop_width / CELLS_PER_CROP, fmax(spans[0], spans[1]) / MAX_CELLS);
    /* Groups of points that lie far apart must not cost more than the points do. */
    const double most = (double)(CELLS_PER_POINT * place->points + SPARE_CELLS);
    while ((spans[0] / place->cell_size + 1) * (spans[1] / place->cell_size + 1) > most)
        place->cell_size *= 2;
    for (int axis = 0; axis < 2; axis++) {
        place->corner[axis] = samples[axis][0] - middle[axis];
        place->cells[axis] = (int64_t)fmin(spans[axis] / place->cell_size, MAX_CELLS) + 1;
    }
}

int64_t site_cell(const site *place, int axis, double position)
{
    const double cell = (position - place->corner[axis]) / place->cell_size;
    return cell < 1                            ? 0
           : cell < (double)place->cells[axis] ? (int64_t)cell
                                               : place->cells[axis] - 1;
}

static int64_t cell_of(const site *place, const double *position, const double *middle)
{
    return site_cell(place, 0, (float)(position[0] - middle[0])) * place->cells[1] +
           site_cell(place, 1, (float)(position[1] - middle[1]));
}

cli_status site_create(site **out, const sample *item, const voxen_matrix *features,
                       double crop_width, store *memory)
{
    site *place = *out = calloc(1, sizeof *place);
    if (!place)
        return cli_no_memory();
    const size_t feature_bytes = (size_t)features->cols * sizeof(float);
    place->point_size = sizeof(site_point) + feature_bytes;
    for (int64_t i = 0; i < features->rows; i++)
        place->points += is_finite(features, i);
    const double *positions = voxen_cloud_positions(item->cloud);
    double middle[AXES];
    lay_grid(place, middle, positions, features, crop_width);
    const int64_t cells = place->cells[0] * place->cells[1];
    int64_t *starts = place->starts = cli_array(cells + 2, sizeof *starts);
    if (!starts)
        return cli_no_memory();
    CLI_TRY(store_take(memory, &place->memory, (size_t)place->points * place->point_size));

    /* A counting sort. Filling a cell moves starts[cell + 1] from its start to its end. */
    for (int64_t i = 0; i < features->rows; i++)
        if (is_finite(features, i))
            starts[cell_of(place, positions + i * AXES, middle) + 2]++;
    for (int64_t cell = 0; cell < cells; cell++)
        starts[cell + 2] += starts[cell + 1];
    for (int64_t i = 0; i < features->rows; i++) {
        if (!is_finite(features, i))
            continue;
        site_point *point =
            site_at(place, starts[cell_of(place, positions + i * AXES, middle) + 1]++);
        for (int axis = 0; axis < AXES; axis++)
            point->position[axis] = (float)(positions[i * AXES + axis] - middle[axis]);
        point->class = item->classes[i];
        memcpy(point->features, (const float *)features->data + i * features->cols, feature_bytes);
    }
    return CLI_OK;
}

void site_destroy(site *place)
{
    if (!place)
        return;
    free(place->starts);
    free(place);
}
