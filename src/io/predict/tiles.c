/* A tile that is too large is cut in two across its longest axis, again and again. */
#include "tiles.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum { SAMPLES = 1024, OUTLIER_SHARE = 32 /* One in so many, at each end. */, MIN_SPREAD = 16 };
enum { MIB = 1 << 20 };

/* A cut makes the overlap count twice, so tiles are planned to fill only this much of the budget.
 */
static const double planned_fill = 0.8;

typedef struct tiler {
    const io_tiling *plan;
    bool *opens_voxel; /* Per point: it is the first in its voxel. */
} tiler;

bool voxen_io_tile_owns(const io_tile *tile, const io_preprocessor *source, int64_t point)
{
    for (int axis = 0; axis < IO_AXES; axis++) {
        const double voxel = io_voxel_of(source, point, axis);
        if (voxel < tile->low[axis] || voxel >= tile->high[axis])
            return false;
    }
    return true;
}

static bool share_voxel(const io_preprocessor *source, int64_t point, const double *voxel)
{
    for (int axis = 0; axis < IO_AXES; axis++)
        if (io_voxel_of(source, point, axis) != voxel[axis])
            return false;
    return true;
}

static voxen_status mark_voxels(tiler *self, const io_tile *all)
{
    const io_preprocessor *source = self->plan->source;
    const size_t capacity = (size_t)(all->count + all->count / 2 + 1);
    uint32_t *firsts = calloc(capacity, sizeof *firsts); /* One more than a point's index. */
    self->opens_voxel = voxen_io_array(source->cloud->points, sizeof(bool));
    for (int64_t i = 0; firsts && self->opens_voxel && i < all->count; i++) {
        const int32_t point = all->points[i];
        double voxel[IO_AXES];
        for (int axis = 0; axis < IO_AXES; axis++)
            voxel[axis] = io_voxel_of(source, point, axis);
        size_t slot = voxen_io_hash_cell(voxel) % capacity;
        while (firsts[slot] && !share_voxel(source, firsts[slot] - 1, voxel))
            slot = slot + 1 < capacity ? slot + 1 : 0;
        self->opens_voxel[point] = !firsts[slot];
        firsts[slot] = (uint32_t)point + 1;
    }
    const bool done = firsts && self->opens_voxel;
    free(firsts);
    return done ? VOXEN_OK : io_no_memory(self->plan->error);
}

static double cost_of(const tiler *self, const io_tile *tile)
{
    int64_t voxels = self->opens_voxel ? 0 : tile->count;
    for (int64_t i = 0; self->opens_voxel && i < tile->count; i++)
        voxels += self->opens_voxel[tile->points[i]];
    return (double)tile->count * self->plan->demands.point_bytes +
           (double)voxels * self->plan->demands.voxel_bytes;
}

static int ascending(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Places a cut with `share` of the tile's own points below it. Returns false if they are too close
 * together for one to help. */
static bool place_cut(const tiler *self, const io_tile *tile, double share, int *axis, double *cut)
{
    const io_preprocessor *source = self->plan->source;
    double samples[IO_AXES][SAMPLES], widest = 0;
    int count = 0;
    for (int64_t i = 0; i < tile->count; i += tile->count / SAMPLES + 1) {
        for (int each = 0; each < IO_AXES; each++)
            samples[each][count] = io_voxel_of(source, tile->points[i], each);
        count += voxen_io_tile_owns(tile, source, tile->points[i]);
    }
    for (int each = 0; count > 0 && each < IO_AXES; each++) {
        double *sorted = samples[each];
        qsort(sorted, (size_t)count, sizeof *sorted, ascending);
        const double first = sorted[count / OUTLIER_SHARE];
        const double spread = sorted[count - 1 - count / OUTLIER_SHARE] - first;
        const double place = fmax(sorted[(int)(share * count)], first + 1);
        if (spread > widest && place > first)
            widest = spread, *axis = each, *cut = place;
    }
    return widest >= MIN_SPREAD;
}

/* NOLINTBEGIN(misc-no-recursion): each cut leaves a share of the cost, so the depth is small. */
static voxen_status visit(const tiler *self, const io_tile *tile);

/* `part` comes with its bounds, which differ from those of `whole` along `axis`. */
static voxen_status visit_part(const tiler *self, const io_tile *whole, io_tile part, int axis)
{
    const io_tiling *plan = self->plan;
    part.points = voxen_io_array(whole->count, sizeof *part.points);
    if (!part.points)
        return io_no_memory(plan->error);
    part.count = 0;
    for (int64_t i = 0; i < whole->count; i++) {
        const double voxel = io_voxel_of(plan->source, whole->points[i], axis);
        if (voxel >= part.low[axis] - plan->overlap && voxel < part.high[axis] + plan->overlap)
            part.points[part.count++] = whole->points[i];
    }
    voxen_status status = visit(self, &part);
    free(part.points);
    return status;
}

static voxen_status visit(const tiler *self, const io_tile *tile)
{
    const io_tiling *plan = self->plan;
    const double cost = cost_of(self, tile);
    if (cost <= plan->budget) {
        voxen_status status = plan->visit(plan->user, tile);
        if (status != VOXEN_ERR_MEMORY)
            return status;
    }
    const double parts = fmax(2, ceil(cost / (planned_fill * plan->budget)));
    int axis = 0;
    double cut = 0;
    if (!place_cut(self, tile, floor(parts / 2) / parts, &axis, &cut))
        return cost <= plan->budget
                   ? VOXEN_ERR_MEMORY
                   : io_fail(plan->error, VOXEN_ERR_MEMORY,
                             "even a small tile, with %d voxels of overlap, needs %.0f MiB; allow "
                             "more memory than %.0f MiB, or less overlap",
                             plan->overlap, ceil(cost / MIB), plan->budget / MIB);
    io_tile below = *tile, above = *tile;
    below.high[axis] = above.low[axis] = cut;
    IO_TRY(visit_part(self, tile, below, axis));
    return visit_part(self, tile, above, axis);
}
/* NOLINTEND(misc-no-recursion) */

static voxen_status list_usable_points(const io_tiling *plan, io_tile *all)
{
    const io_preprocessor *source = plan->source;
    if (source->cloud->points > INT32_MAX)
        return io_fail(plan->error, VOXEN_ERR_RANGE, "a cloud may have at most %" PRId32 " points",
                       INT32_MAX);
    all->points = voxen_io_array(source->cloud->points, sizeof *all->points);
    float *features = voxen_io_array(source->model.feature_count, sizeof *features);
    const bool has_room = all->points && features;
    for (int32_t point = 0; has_room && point < source->cloud->points; point++)
        if (source->verdicts[point] == VOXEN_POINT_USED &&
            voxen_io_point_features(source, features, point))
            all->points[all->count++] = point;
    free(features);
    return has_room ? VOXEN_OK : io_no_memory(plan->error);
}

voxen_status voxen_io_visit_tiles(const io_tiling *tiling)
{
    tiler self = {tiling, NULL};
    io_tile all = {{-INFINITY, -INFINITY, -INFINITY}, .high = {INFINITY, INFINITY, INFINITY}};
    voxen_status status = list_usable_points(tiling, &all);
    if (status == VOXEN_OK && cost_of(&self, &all) > tiling->budget)
        status = mark_voxels(&self, &all);
    if (status == VOXEN_OK && all.count > 0)
        status = visit(&self, &all);
    free(self.opens_voxel);
    free(all.points);
    return status;
}
