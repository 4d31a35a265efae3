/* A cell's `high` is its own lowest point, and its `low` the lowest of the 3 x 3 around it. */
#include "preprocess.h"

#include <math.h>

bool voxen_io_find_ground(io_cells *ground, const io_preprocessor *source, double cell_size)
{
    for (int64_t point = 0; point < source->cloud->points; point++) {
        if (source->verdicts[point] != VOXEN_POINT_USED)
            continue;
        io_cell *cell = voxen_io_cells_add(ground, floor(io_position(source, point, 0) / cell_size),
                                           floor(io_position(source, point, 1) / cell_size), 0);
        if (!cell)
            return false;
        const double z = io_position(source, point, 2);
        if (cell->count++ == 0 || z < cell->high)
            cell->low = cell->high = z;
    }
    IO_EACH_CELL (cell, ground) {
        for (int dx = -1; dx <= 1; dx++) {
            for (int dy = -1; dy <= 1; dy++) {
                const io_cell *near =
                    voxen_io_cells_find(ground, cell->place[0] + dx, cell->place[1] + dy, 0);
                if (near)
                    cell->low = fmin(cell->low, near->high);
            }
        }
    }
    return true;
}

double voxen_io_height(const io_cells *ground, const io_preprocessor *source, double cell_size,
                       int64_t point)
{
    const io_cell *cell =
        voxen_io_cells_find(ground, floor(io_position(source, point, 0) / cell_size),
                            floor(io_position(source, point, 1) / cell_size), 0);
    return cell ? fmax(0, io_position(source, point, 2) - cell->low) : 0;
}
