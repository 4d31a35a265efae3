/* Finding the few points that lie far from all others.
 *
 * Points are counted in the cells of a grid. A cell is isolated if the 3 x 3 x 3 cells around it
 * hold few points. That alone is true of wires and twigs too, so it must also lie below or above
 * everything that is not isolated in the 3 x 3 columns around it. All sizes are in voxels, and the
 * grids start at the origin, so that a verdict does not depend on how a survey is cut.
 */
#include "preprocess.h"

#include <math.h>
#include <stdlib.h>

typedef enum side { BELOW, ABOVE, ANYWHERE } side;

typedef struct rule {
    side where;
    double width, height; /* Of a cell. */
    int64_t most;         /* Points around an isolated cell. */
    int64_t majority;     /* The points that it is far from are so many times as many. */
} rule;

/* The narrow cells serve on slopes, where a wide one reaches the ground downhill. The deeper a
 * group lies, the larger it may be. The last rule alone serves models that measure no heights. */
static const rule rules[] = {
    {BELOW, .width = 16, .height = 8, .most = 2, .majority = 50},
    {BELOW, .width = 32, .height = 4, .most = 16, .majority = 200},
    {BELOW, .width = 32, .height = 16, .most = 64, .majority = 200},
    {BELOW, .width = 32, .height = 1024, .most = 1024, .majority = 10},
    {ABOVE, .width = 32, .height = 64, .most = 5, .majority = 200},
    {ANYWHERE, .width = 1024, .height = 1024, .most = 16, .majority = 50},
};

/* Points are counted once, in cells that fit evenly into those of every rule. */
static const rule common_cell = {.width = 16, .height = 4};

static void place_point(double place[IO_AXES], const io_preprocessor *source, const rule *finest,
                        int64_t point)
{
    for (int axis = 0; axis < IO_AXES; axis++)
        place[axis] =
            floor(io_in_voxels(source, point, axis) / (axis < 2 ? finest->width : finest->height));
}

/* Copies of a cell's first point do not count: scanners write lost returns at one place. */
static bool count_points(io_cells *fine, const io_preprocessor *source, const uint8_t *verdicts,
                         const rule *finest)
{
    const double *positions = source->cloud->positions;
    for (int64_t point = 0; point < source->cloud->points; point++) {
        if (verdicts[point] != VOXEN_POINT_USED)
            continue;
        double place[IO_AXES];
        place_point(place, source, finest, point);
        io_cell *cell = voxen_io_cells_add(fine, place[0], place[1], place[2]);
        if (!cell)
            return false;
        const double *own = positions + point * IO_AXES;
        const double *first = positions + cell->first_point * IO_AXES;
        if (cell->count == 0)
            cell->first_point = point, cell->count = 1;
        else
            cell->count += own[0] != first[0] || own[1] != first[1] || own[2] != first[2];
    }
    return true;
}

/* One rule at work. Isolated cells are marked, and the columns describe the other cells. */
typedef struct trial {
    const rule *finest, *law;
    io_cells cells, columns;
    int64_t fullest; /* The most points in a cell. */
} trial;

static io_cell *cell_around(trial *self, const io_cell *fine)
{
    const double across = self->law->width / self->finest->width;
    const double up = self->law->height / self->finest->height;
    return voxen_io_cells_add(&self->cells, floor(fine->place[0] / across),
                              floor(fine->place[1] / across), floor(fine->place[2] / up));
}

/* Stops counting once they are too many. */
static int64_t points_around(const trial *self, const io_cell *cell)
{
    int64_t count = cell->count;
    for (int i = 0; i < 27 && count <= self->law->most; i++) {
        const int dx = i % 3 - 1, dy = i / 3 % 3 - 1, dz = i / 9 - 1;
        const io_cell *near = voxen_io_cells_find(&self->cells, cell->place[0] + dx,
                                                  cell->place[1] + dy, cell->place[2] + dz);
        count += near && near != cell ? near->count : 0;
    }
    return count;
}

static bool mark_isolated(trial *self)
{
    IO_EACH_CELL (cell, &self->cells) {
        cell->is_marked = points_around(self, cell) <= self->law->most;
        if (cell->is_marked)
            continue;
        io_cell *column = voxen_io_cells_add(&self->columns, cell->place[0], cell->place[1], 0);
        if (!column)
            return false;
        column->low = column->count ? fmin(column->low, cell->place[2]) : cell->place[2];
        column->high = column->count ? fmax(column->high, cell->place[2]) : cell->place[2];
        column->count += cell->count;
        self->fullest = cell->count > self->fullest ? cell->count : self->fullest;
    }
    return true;
}

static bool is_outlying(const trial *self, const io_cell *cell)
{
    const side where = self->law->where;
    int64_t others = where == ANYWHERE ? self->fullest : 0;
    for (int i = 0; where != ANYWHERE && i < 9; i++) {
        const int dx = i % 3 - 1, dy = i / 3 - 1;
        const io_cell *column =
            voxen_io_cells_find(&self->columns, cell->place[0] + dx, cell->place[1] + dy, 0);
        if (!column)
            continue;
        if (where == BELOW ? column->low <= cell->place[2] : column->high >= cell->place[2])
            return false;
        others += column->count;
    }
    return others >= self->law->majority * points_around(self, cell);
}

/* Marks the fine cells of outliers. */
static bool apply(trial *self, const io_cells *fine, bool *found)
{
    IO_EACH_CELL (each, fine) {
        io_cell *cell = cell_around(self, each);
        if (!cell)
            return false;
        cell->count += each->count;
    }
    if (!mark_isolated(self))
        return false;
    IO_EACH_CELL (each, fine) {
        const io_cell *cell = cell_around(self, each);
        if (!cell)
            return false;
        if (cell->is_marked && is_outlying(self, cell))
            *found = each->is_marked = true;
    }
    return true;
}

bool voxen_io_mark_outliers(const io_preprocessor *source, uint8_t *verdicts)
{
    const rule *end = rules + COUNT_OF(rules);
    const rule *first = voxen_io_measures_heights(&source->model) ? rules : end - 1;
    const rule *finest = first == rules ? &common_cell : first;
    io_cells fine = {0};
    bool found = false, ok = count_points(&fine, source, verdicts, finest);
    for (const rule *law = first; ok && law < end; law++) {
        trial self = {finest, .law = law};
        ok = apply(&self, &fine, &found);
        free(self.cells.slots);
        free(self.columns.slots);
    }
    for (int64_t point = 0; ok && found && point < source->cloud->points; point++) {
        if (verdicts[point] != VOXEN_POINT_USED)
            continue;
        double place[IO_AXES];
        place_point(place, source, finest, point);
        if (voxen_io_cells_find(&fine, place[0], place[1], place[2])->is_marked)
            verdicts[point] = VOXEN_POINT_OUTLIER;
    }
    free(fine.slots);
    return ok;
}
