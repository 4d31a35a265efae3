/* The cells of a grid that hold points: a hash table, since a few strays make a dense grid huge. */
#ifndef VOXEN_IO_PREDICT_CELLS_H
#define VOXEN_IO_PREDICT_CELLS_H

#include "../cloud.h"

/* All but the first two members are for the table's user, and start at zero. */
typedef struct io_cell {
    double place[IO_AXES]; /* Whole numbers. The last is 0 in a plan view. */
    bool is_used, is_marked;
    int64_t count, first_point;
    double low, high;
} io_cell;

/* Starts zeroed. The owner frees `slots`. */
typedef struct io_cells {
    size_t capacity, count;
    io_cell *slots, *latest;
} io_cells;

/* Finds or adds a cell, which stays where it is until the next call. Null if memory ran out. */
io_cell *voxen_io_cells_add(io_cells *cells, double x, double y, double z);

/* Null if there is none. */
io_cell *voxen_io_cells_find(const io_cells *cells, double x, double y, double z);

/* The cell after `cell`, or after null the first. Null at the end. */
io_cell *voxen_io_cells_next(const io_cells *cells, io_cell *cell);

#define IO_EACH_CELL(cell, cells)                                                                  \
    for (io_cell * (cell) = NULL; ((cell) = voxen_io_cells_next((cells), (cell)));)

/* Mixes whole numbers into a hash. */
uint64_t voxen_io_hash_cell(const double place[IO_AXES]);

#endif
