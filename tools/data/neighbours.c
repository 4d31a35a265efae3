#include "neighbours.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "boxes.h"
#include "profile.h"
#include "progress.h"

enum { CACHED_VALUES = 1 << 26 }; /* 512 MiB. */

/* A rim is this much wider than the margin, for tiles that overlap a little. */
static const double rim_share = 1.25;

/* Points as a position and the model's fields, row by row. Starts zeroed. */
typedef struct point_rows {
    double *values;
    size_t count, capacity; /* Of the values. */
} point_rows;

typedef struct tile_facts {
    bool is_cached, is_damaged;
    point_rows rim;
} tile_facts;

struct neighbourhood {
    const listing *tiles;
    const reading *how;
    const voxen_model_info *model;
    double margin;
    size_t width;    /* Of a row. */
    plan_box *boxes; /* Of each tile's points in use or, until it is read, from its header. */
    tile_facts *facts;
    box_index index;
    int64_t *found;
    int64_t *queue, queued, dropped; /* A ring of the tiles with a cached rim, oldest first. */
    size_t cached_values;
};

static double *add_row(point_rows *rows, size_t width)
{
    if (rows->count + width > rows->capacity) {
        const size_t capacity = rows->capacity + rows->capacity / 2 + width;
        double *values = realloc(rows->values, capacity * sizeof *values);
        if (!values)
            return NULL;
        rows->values = values, rows->capacity = capacity;
    }
    rows->count += width;
    return rows->values + rows->count - width;
}

static plan_box box_of(const sample *item)
{
    voxen_range bounds[AXES];
    profile_bounds(bounds, item);
    return (plan_box){{bounds[0], bounds[1]}};
}

static plan_box interior_of(const neighbourhood *self, int64_t tile)
{
    return box_widen(self->boxes[tile], -rim_share * self->margin);
}

/* Takes the points of the tile's box that are inside `within` and outside `hole`. */
static bool take_points(neighbourhood *self, point_rows *rows, const voxen_cloud *cloud,
                        int64_t tile, plan_box within, plan_box hole)
{
    self->width = AXES + (size_t)voxen_cloud_field_count(cloud);
    for (int64_t point = 0; point < voxen_cloud_points(cloud); point++) {
        const double *position = voxen_cloud_positions(cloud) + point * AXES;
        if (box_holds(hole, position) || !box_holds(within, position) ||
            !box_holds(self->boxes[tile], position))
            continue;
        double *row = add_row(rows, self->width);
        if (!row)
            return false;
        memcpy(row, position, AXES * sizeof *row);
        for (int32_t i = 0; i < voxen_cloud_field_count(cloud); i++)
            row[AXES + i] = voxen_field_get(voxen_cloud_field(cloud, i), point);
    }
    return true;
}

static void cache_rim(neighbourhood *self, int64_t tile)
{
    const int64_t ring = self->tiles->count;
    self->facts[tile].is_cached = true;
    self->queue[self->queued++ % ring] = tile;
    self->cached_values += self->facts[tile].rim.capacity;
    while (self->cached_values > CACHED_VALUES && self->dropped + 1 < self->queued) {
        tile_facts *oldest = &self->facts[self->queue[self->dropped++ % ring]];
        self->cached_values -= oldest->rim.capacity;
        free(oldest->rim.values);
        *oldest = (tile_facts){0};
    }
}

/* Finds the tile's box and caches its rim. If there are `rows`, they get its points in `wanted`. A
 * tile that cannot be read is only marked, since labelling it will say why. */
static cli_status read_tile(neighbourhood *self, int64_t tile, point_rows *rows, plan_box wanted)
{
    tile_facts *facts = &self->facts[tile];
    voxen_cloud *cloud;
    voxen_error error;
    sample item = {0};
    bool has_room = true;
    facts->is_damaged = !reading_open(&cloud, self->tiles->paths[tile], self->how, &error) ||
                        !sample_prepare(&item, cloud, self->how, self->model, &error) ||
                        !sample_adapt(&item, self->how, self->model, &error);
    if (!facts->is_damaged) {
        self->boxes[tile] = box_of(&item);
        has_room = !rows || take_points(self, rows, item.cloud, tile, wanted, EMPTY_BOX);
    }
    if (!facts->is_damaged && !facts->is_cached) {
        has_room &= take_points(self, &facts->rim, item.cloud, tile, self->boxes[tile],
                                interior_of(self, tile));
        cache_rim(self, tile);
    }
    sample_free(&item);
    return has_room ? CLI_OK : cli_no_memory();
}

/* Returns an empty box unless the file is one whose header gives its bounds. */
static plan_box read_header(const neighbourhood *self, const char *path)
{
    voxen_cloud_options options = self->how->options;
    options.bounds_suffice = true;
    voxen_cloud *corners = NULL;
    double factors[AXES];
    plan_box box = EMPTY_BOX;
    if ((cli_ends_with(path, ".las") || cli_ends_with(path, ".laz")) &&
        voxen_cloud_read(&corners, path, &options, NULL) == VOXEN_OK &&
        !voxen_cloud_field_count(corners) &&
        voxen_cloud_unit_factors(corners, factors, self->model, NULL) == VOXEN_OK) {
        const double *low = voxen_cloud_positions(corners), *high = low + AXES;
        for (int axis = 0; axis < 2; axis++)
            box.along[axis] = (voxen_range){low[axis] * factors[axis], high[axis] * factors[axis]};
    }
    voxen_cloud_destroy(corners);
    return box_widen(box, self->model->voxel_size); /* Headers round. */
}

static cli_status place_tile(neighbourhood *self, int64_t tile, bool is_own, bool is_shared_out)
{
    const char *path = self->tiles->paths[tile];
    const plan_box declared = self->boxes[tile] = read_header(self, path);
    const bool has_header = boxes_meet(declared, declared);
    if (has_header && !is_own)
        return CLI_OK;
    CLI_TRY(read_tile(self, tile, NULL, EMPTY_BOX));
    const voxen_range *real = self->boxes[tile].along;
    if (self->facts[tile].is_damaged && !has_header)
        cli_warn("%s cannot be read, so the tiles next to it will not see it", path);
    if (has_header && is_shared_out && real[0].low <= real[0].high &&
        !(box_holds(declared, (double[]){real[0].low, real[1].low}) &&
          box_holds(declared, (double[]){real[0].high, real[1].high})))
        cli_warn("%s has points outside the bounds in its header, so the tiles of other shards may "
                 "not see them; repair the header, or run without --shard",
                 path);
    return CLI_OK;
}

/* The network looks as far as a tile's overlap, and a height there rests on two more cells. */
static double margin_of(const predictor *predict)
{
    const voxen_model_info *model = predict->info;
    double cell_size = 0;
    for (int32_t i = 0; i < model->feature_count; i++)
        if (model->features[i].source == VOXEN_FEATURE_HEIGHT)
            cell_size = fmax(cell_size, model->features[i].cell_size);
    return (double)(predict->overlap ? predict->overlap : DEFAULT_OVERLAP) * model->voxel_size +
           2 * cell_size;
}

cli_status neighbours_create(neighbourhood **out, const listing *tiles, int64_t first, int64_t end,
                             const reading *how, const predictor *predict)
{
    neighbourhood *self = *out = malloc(sizeof *self);
    if (!self)
        return cli_no_memory();
    const int64_t count = tiles->count;
    *self = (neighbourhood){tiles,
                            how,
                            predict->info,
                            margin_of(predict),
                            .boxes = cli_array(count, sizeof *self->boxes),
                            .facts = cli_array(count, sizeof *self->facts),
                            .found = cli_array(count, sizeof *self->found),
                            .queue = cli_array(count, sizeof *self->queue)};
    if (!self->boxes || !self->facts || !self->found || !self->queue)
        return cli_no_memory();
    progress bar = progress_start("Placing", 0, count);
    for (int64_t i = 0; i < count; i++) {
        CLI_TRY(place_tile(self, i, i >= first && i < end, end - first < count));
        progress_update(&bar, i + 1, "");
    }
    return box_index_build(&self->index, self->boxes, count);
}

void neighbours_destroy(neighbourhood *self)
{
    if (!self)
        return;
    for (int64_t i = 0; self->facts && i < self->tiles->count; i++)
        free(self->facts[i].rim.values);
    box_index_free(&self->index);
    free(self->boxes);
    free(self->facts);
    free(self->found);
    free(self->queue);
    free(self);
}

static cli_status add_neighbour(neighbourhood *self, point_rows *rows, int64_t tile,
                                plan_box wanted)
{
    const tile_facts *facts = &self->facts[tile];
    if (facts->is_damaged || !boxes_meet(self->boxes[tile], wanted))
        return CLI_OK;
    if (!facts->is_cached || boxes_meet(interior_of(self, tile), wanted))
        return read_tile(self, tile, rows, wanted);
    for (size_t at = 0; at < facts->rim.count; at += self->width) {
        if (!box_holds(wanted, facts->rim.values + at))
            continue;
        double *row = add_row(rows, self->width);
        if (!row)
            return cli_no_memory();
        memcpy(row, facts->rim.values + at, self->width * sizeof *row);
    }
    return CLI_OK;
}

static bool concatenate(voxen_cloud **joined, const voxen_cloud *own, const point_rows *rows,
                        voxen_error *error)
{
    const int64_t width = AXES + voxen_cloud_field_count(own);
    const int64_t first = voxen_cloud_points(own), more = (int64_t)rows->count / width;
    if (voxen_cloud_create(joined, first + more, error) != VOXEN_OK)
        return false;
    double *positions = voxen_cloud_positions(*joined);
    memcpy(positions, voxen_cloud_positions(own), (size_t)first * AXES * sizeof *positions);
    for (int64_t i = 0; i < more; i++)
        memcpy(positions + (first + i) * AXES, rows->values + i * width, AXES * sizeof *positions);
    for (int32_t index = 0; index < voxen_cloud_field_count(own); index++) {
        const voxen_field *from = voxen_cloud_field(own, index), *to;
        if (voxen_cloud_add_field(*joined, &to, from->name, from->type, error) != VOXEN_OK)
            return false;
        for (int64_t i = 0; i < first + more; i++)
            voxen_field_set(to, i,
                            i < first ? voxen_field_get(from, i)
                                      : rows->values[(i - first) * width + AXES + index]);
    }
    return true;
}

cli_status neighbours_join(neighbourhood *self, voxen_cloud **joined, sample *item, int64_t tile)
{
    char *const *paths = self->tiles->paths;
    voxen_error error;
    if (!sample_adapt(item, self->how, self->model, &error))
        return cli_fail("%s: %s", paths[tile], error.message);
    const plan_box wanted = box_widen(box_of(item), self->margin);
    const int64_t count = box_index_search(&self->index, self->found, wanted);
    point_rows rows = {0};
    cli_status status = CLI_OK;
    for (const int64_t *other = self->found; status == CLI_OK && other < self->found + count;
         other++) {
        if (*other == tile)
            continue;
        status = add_neighbour(self, &rows, *other, wanted);
        if (self->facts[*other].is_damaged)
            cli_warn("%s is labelled without its neighbour %s, which cannot be used", paths[tile],
                     paths[*other]);
    }
    if (status == CLI_OK && !concatenate(joined, item->cloud, &rows, &error))
        status = cli_fail("%s: %s", paths[tile], error.message);
    free(rows.values);
    return status;
}
