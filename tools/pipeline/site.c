#include "site.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { SAMPLES = 1024, CELLS_PER_CROP = 8, MAX_CELLS = 1024 };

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

static size_t mapped_size(const site *place)
{
    return (size_t)(place->points + 1) * place->point_size;
}

static cli_status map_memory(site *place, const char *spill)
{
    char name[PATH_MAX];
    int file = -1;
    if (spill) {
        snprintf(name, sizeof name, "%s.XXXXXX", spill);
        file = mkstemp(name);
        int failure = file < 0 || unlink(name) != 0
                          ? errno
                          : posix_fallocate(file, 0, (off_t)mapped_size(place));
        if (failure) {
            close(file);
            return cli_fail("%s: cannot store the data that memory does not hold: %s", name,
                            strerror(failure));
        }
    }
    void *memory = mmap(NULL, mapped_size(place), PROT_READ | PROT_WRITE,
                        spill ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS, file, 0);
    if (spill)
        close(file);
    place->memory = memory == MAP_FAILED ? NULL : memory;
    return place->memory ? CLI_OK : cli_no_memory();
}

cli_status site_create(site **out, const sample *item, const voxen_matrix *features,
                       double crop_width, const char *spill)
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
    CLI_TRY(map_memory(place, spill));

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
    if (place->memory)
        munmap(place->memory, mapped_size(place));
    free(place->starts);
    free(place);
}
