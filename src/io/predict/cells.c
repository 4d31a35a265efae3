#include "cells.h"

#include <stdlib.h>
#include <string.h>

enum { FIRST_CAPACITY = 1 << 6 };

uint64_t voxen_io_hash_cell(const double place[IO_AXES])
{
    uint64_t hash = 0;
    for (int axis = 0; axis < IO_AXES; axis++) {
        const double value = place[axis] + 0.0; /* Makes -0 into 0. */
        uint64_t bits;
        memcpy(&bits, &value, sizeof bits);
        hash ^= bits;
        hash = (hash ^ hash >> 32) * UINT64_C(0x9E3779B97F4A7C15);
        hash = (hash ^ hash >> 29) * UINT64_C(0xBF58476D1CE4E5B9);
    }
    return hash ^ hash >> 32;
}

static bool is_at(const io_cell *cell, const double place[IO_AXES])
{
    return cell->place[0] == place[0] && cell->place[1] == place[1] && cell->place[2] == place[2];
}

/* The cell, or the free slot for it. */
static io_cell *slot_of(const io_cells *cells, const double place[IO_AXES])
{
    for (size_t slot = voxen_io_hash_cell(place);; slot++) {
        io_cell *cell = &cells->slots[slot & (cells->capacity - 1)];
        if (!cell->is_used || is_at(cell, place))
            return cell;
    }
}

static bool grow(io_cells *cells)
{
    io_cells grown = {cells->capacity ? 2 * cells->capacity : FIRST_CAPACITY,
                      .count = cells->count};
    grown.slots = calloc(grown.capacity, sizeof *grown.slots);
    if (!grown.slots)
        return false;
    IO_EACH_CELL (cell, cells)
        *slot_of(&grown, cell->place) = *cell;
    free(cells->slots);
    *cells = grown;
    return true;
}

io_cell *voxen_io_cells_add(io_cells *cells, double x, double y, double z)
{
    const double place[] = {x, y, z};
    if (cells->latest && is_at(cells->latest, place))
        return cells->latest;
    if (2 * cells->count >= cells->capacity && !grow(cells))
        return NULL;
    io_cell *cell = cells->latest = slot_of(cells, place);
    if (!cell->is_used) {
        *cell = (io_cell){{x, y, z}, .is_used = true};
        cells->count++;
    }
    return cell;
}

io_cell *voxen_io_cells_find(const io_cells *cells, double x, double y, double z)
{
    io_cell *cell = cells->count ? slot_of(cells, (double[]){x, y, z}) : NULL;
    return cell && cell->is_used ? cell : NULL;
}

io_cell *voxen_io_cells_next(const io_cells *cells, io_cell *cell)
{
    for (size_t slot = cell ? (size_t)(cell - cells->slots) + 1 : 0; slot < cells->capacity; slot++)
        if (cells->slots[slot].is_used)
            return &cells->slots[slot];
    return NULL;
}
