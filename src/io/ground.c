#include "preprocess.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { FIRST_CAPACITY = 1 << 10 };

typedef struct ground_cell {
    double place[2];
    double lowest, lowest_around;
    bool is_used;
} ground_cell;

/* A hash table, since a few stray points would make a dense grid huge. */
struct io_ground {
    double cell_size;
    size_t capacity, count;
    ground_cell *cells;
};

uint64_t voxen_io_hash_cell(const double *cell, int axes)
{
    uint64_t hash = 0;
    for (int axis = 0; axis < axes; axis++) {
        const double value = cell[axis] + 0.0; /* Makes -0 into 0. */
        uint64_t bits;
        memcpy(&bits, &value, sizeof bits);
        hash ^= bits;
        hash = (hash ^ hash >> 32) * UINT64_C(0x9E3779B97F4A7C15);
        hash = (hash ^ hash >> 29) * UINT64_C(0xBF58476D1CE4E5B9);
    }
    return hash ^ hash >> 32;
}

/* The cell, or the free slot for it. */
static ground_cell *slot_of(const io_ground *ground, double x, double y)
{
    for (size_t slot = voxen_io_hash_cell((double[]){x, y}, 2);; slot++) {
        ground_cell *cell = &ground->cells[slot & (ground->capacity - 1)];
        if (!cell->is_used || (cell->place[0] == x && cell->place[1] == y))
            return cell;
    }
}

static bool grow(io_ground *ground)
{
    io_ground grown = *ground;
    grown.capacity = ground->capacity ? 2 * ground->capacity : FIRST_CAPACITY;
    grown.cells = calloc(grown.capacity, sizeof *grown.cells);
    if (!grown.cells)
        return false;
    for (const ground_cell *cell = ground->cells; ground->count-- > 0; cell++) {
        while (!cell->is_used)
            cell++;
        *slot_of(&grown, cell->place[0], cell->place[1]) = *cell;
    }
    free(ground->cells);
    *ground = grown;
    return true;
}

static bool add_points(io_ground *ground, const voxen_cloud *cloud)
{
    for (int64_t point = 0; point < cloud->points; point++) {
        const double *position = cloud->positions + point * IO_AXES;
        if (!isfinite(position[0]) || !isfinite(position[1]) || !isfinite(position[2]))
            continue;
        if (2 * ground->count >= ground->capacity && !grow(ground))
            return false;
        double x = floor(position[0] / ground->cell_size),
               y = floor(position[1] / ground->cell_size);
        ground_cell *cell = slot_of(ground, x, y);
        ground->count += !cell->is_used;
        if (!cell->is_used || position[2] < cell->lowest)
            *cell = (ground_cell){{x, y}, position[2], position[2], true};
    }
    return true;
}

io_ground *voxen_io_ground_create(const voxen_cloud *cloud, double cell_size)
{
    io_ground *ground = calloc(1, sizeof *ground);
    if (ground)
        ground->cell_size = cell_size;
    if (!ground || !add_points(ground, cloud)) {
        voxen_io_ground_destroy(ground);
        return NULL;
    }
    for (size_t i = 0; i < ground->capacity; i++) {
        ground_cell *cell = &ground->cells[i];
        for (int dx = -1; cell->is_used && dx <= 1; dx++) {
            for (int dy = -1; dy <= 1; dy++) {
                const ground_cell *near = slot_of(ground, cell->place[0] + dx, cell->place[1] + dy);
                if (near->is_used)
                    cell->lowest_around = fmin(cell->lowest_around, near->lowest);
            }
        }
    }
    return ground;
}

void voxen_io_ground_destroy(io_ground *ground)
{
    if (ground)
        free(ground->cells);
    free(ground);
}

double voxen_io_ground_below(const io_ground *ground, const double position[IO_AXES])
{
    return slot_of(ground, floor(position[0] / ground->cell_size),
                   floor(position[1] / ground->cell_size))
        ->lowest_around;
}
