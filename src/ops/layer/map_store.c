#include "ops/layer/map_store.h"

#include "coords/manager.h"
#include "coords/point_map.h"
#include "core/matrix.h"
#include "ops/layer/window.h"

#include <string.h>

void voxen_store_release(voxen_map_store *store)
{
    while (store->count > 0) {
        const voxen_stored_maps *entry = &store->entries[--store->count];
        voxen_kernel_map_release(entry->maps.kernel_map);
        voxen_point_map_release(entry->maps.point_maps[0]);
        voxen_point_map_release(entry->maps.point_maps[1]);
        voxen_map_release(entry->map);
    }
}

voxen_status voxen_require_map(voxen_context *ctx, const char *what, voxen_rows rows)
{
    return rows.map ? VOXEN_OK
                    : voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                                 "%s is on a field, not on a map; quantize it first", what);
}

voxen_status voxen_require_sites(voxen_context *ctx, const char *what, voxen_rows rows)
{
    if (rows.duplicates)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "%s has several rows at one site", what);
    return voxen_require_map(ctx, what, rows);
}

voxen_status voxen_require_same_rows(voxen_context *ctx, voxen_rows first, voxen_rows other,
                                     int32_t index)
{
    if (voxen_same_rows(first, other))
        return VOXEN_OK;
    if (first.field || other.field)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "inputs 0 and %d are not on the same field",
                          index);
    return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                      "inputs 0 and %d are on different coordinate maps, with ids \"%s\" "
                      "and \"%s\" and tensor strides %d and %d on the first axis",
                      index, voxen_map_id(first.map), voxen_map_id(other.map),
                      voxen_map_tensor_stride(first.map)[0], voxen_map_tensor_stride(other.map)[0]);
}

/* The entry with this question: an earlier one, or else a new one without an answer. */
static voxen_stored_maps *ask(voxen_map_store *store, voxen_stored_maps wanted)
{
    for (int32_t i = store->count - 1; i >= 0 && wanted.question != VOXEN_ASKED_ONCE; i--) {
        voxen_stored_maps *entry = &store->entries[i];
        if (entry->question == wanted.question && voxen_same_rows(entry->from, wanted.from) &&
            entry->onto == wanted.onto &&
            (!wanted.window || voxen_same_window(entry->window, wanted.window)))
            return entry;
    }
    voxen_stored_maps *entry = voxen_store_entry(store);
    *entry = wanted;
    return entry;
}

static voxen_status relate(voxen_context *ctx, voxen_kernel_map **kernel_map, voxen_map *in,
                           voxen_map *out, const voxen_layer_window *own)
{
    return own->geometry.struct_size
               ? voxen_kernel_map_from_geometry(ctx, kernel_map, in, out, &own->geometry)
               : voxen_kernel_map_from_window(ctx, kernel_map, in, out, &own->window);
}

/* The real sites are generated too, for the memory that this takes. */
static voxen_status make_stand_in(voxen_context *ctx, voxen_map **out, voxen_map *in,
                                  const voxen_layer_window *own, const voxen_matrix *coordinates)
{
    voxen_window_output output;
    VOXEN_TRY(
        voxen_find_window_output(ctx, &output, &own->window, own->dims, in->set.tensor_stride));
    voxen_insert_options options = {.struct_size = sizeof options};
    memcpy(options.tensor_stride, output.tensor_stride, sizeof output.tensor_stride);
    voxen_kernel_map *real;
    VOXEN_TRY(voxen_map_insert(ctx, in->manager, out, NULL, coordinates, &options));
    VOXEN_TRY(relate(ctx, &real, in, NULL, own));
    voxen_kernel_map_release(real);
    return VOXEN_OK;
}

voxen_status voxen_store_kernel_map(voxen_context *ctx, voxen_map_store *store,
                                    voxen_kernel_map **kernel_map, voxen_map *in, voxen_map *out,
                                    const voxen_layer *layer)
{
    const voxen_layer_window *own = layer->window;
    const voxen_map_question question = own->window.expand ? VOXEN_ASKED_ONCE : VOXEN_ASKED_WINDOW;
    voxen_stored_maps *entry =
        ask(store, (voxen_stored_maps){question, {.map = in}, out, .window = own});
    if (!entry->maps.kernel_map) {
        if (store->stand_ins && layer->generates)
            VOXEN_TRY(make_stand_in(ctx, &entry->map, in, own, store->stand_ins));
        VOXEN_TRY(relate(ctx, &entry->maps.kernel_map, in, out ? out : entry->map, own));
    }
    entry->needs_tables |= !layer->reads_cells;
    *kernel_map = entry->maps.kernel_map;
    return VOXEN_OK;
}

uint64_t voxen_store_seed(voxen_locating *place, voxen_rows rows)
{
    return ask(place->store, (voxen_stored_maps){VOXEN_ASKED_SEED, rows, .seed = place->seed})
        ->seed;
}

/* The site of each row, as a field. With duplicates it lies in scratch. */
static voxen_status list_sites(voxen_context *ctx, voxen_point_field *sites, voxen_rows rows)
{
    sites->manager = rows.map->manager;
    VOXEN_TRY(voxen_map_coordinates(ctx, rows.map, &sites->points));
    if (!rows.duplicates)
        return VOXEN_OK;
    const voxen_links *links = &rows.duplicates->links;
    voxen_site_job job = {&sites->points, links->entry_voxels, .count = links->points};
    VOXEN_TRY(voxen_make_sites(ctx, &job));
    sites->points = voxen_device_matrix(ctx, job.sites, job.count, sites->points.cols, VOXEN_I32);
    return VOXEN_OK;
}

voxen_status voxen_store_items(voxen_context *ctx, voxen_locating *place, voxen_map **origin,
                               voxen_rows rows)
{
    voxen_stored_maps *entry =
        ask(place->store, (voxen_stored_maps){VOXEN_ASKED_ITEMS, .from = rows});
    if (!entry->map) {
        voxen_point_field sites = rows.field ? *rows.field : (voxen_point_field){0};
        if (!rows.field)
            VOXEN_TRY(list_sites(ctx, &sites, rows));
        VOXEN_TRY(voxen_map_batches(ctx, sites.manager, &entry->map, entry->maps.point_maps,
                                    &sites.points));
    }
    *origin = entry->map;
    place->maps = entry->maps;
    return VOXEN_OK;
}

/* The weights of corners have the precision of the points, which must not be below the features'.
 */
static voxen_status read_points(voxen_context *ctx, voxen_matrix *points, voxen_dtype dtype,
                                const voxen_point_field *field, bool corners)
{
    *points = field->points;
    if (!corners || dtype != VOXEN_F64 || points->dtype == VOXEN_F64)
        return VOXEN_OK;
    VOXEN_TRY(voxen_scratch_matrix(ctx, points, points->rows, points->cols, VOXEN_F64, "points"));
    return voxen_matrix_copy(ctx, points, &field->points);
}

static voxen_map_question crossing_question(bool corners)
{
    return corners ? VOXEN_ASKED_CORNERS : VOXEN_ASKED_CELLS;
}

voxen_status voxen_store_crossing(voxen_context *ctx, voxen_locating *place,
                                  const voxen_point_field *field, voxen_map *map, bool corners)
{
    voxen_stored_maps *entry =
        ask(place->store,
            (voxen_stored_maps){crossing_question(corners), {.field = field}, .onto = map});
    if (!entry->maps.point_maps[0]) {
        const voxen_locate_options options = {
            sizeof options, .placement = corners ? VOXEN_PLACE_AT_CORNERS : VOXEN_PLACE_IN_CELL};
        voxen_matrix points;
        VOXEN_TRY(read_points(ctx, &points, place->dtype, field, corners));
        VOXEN_TRY(voxen_point_map_locate(ctx, entry->maps.point_maps, map, &points, &options));
    }
    place->maps = entry->maps;
    return VOXEN_OK;
}

voxen_status voxen_store_insertion(voxen_context *ctx, voxen_locating *place,
                                   const voxen_point_field *field, const int32_t *tensor_stride,
                                   bool corners)
{
    voxen_insert_options options = {.struct_size = sizeof options};
    memcpy(options.tensor_stride, tensor_stride, sizeof options.tensor_stride);
    voxen_stored_maps *entry = voxen_store_entry(place->store);
    const voxen_matrix *stand_ins = corners ? place->store->stand_ins : NULL;
    if (stand_ins)
        VOXEN_TRY(voxen_map_insert(ctx, field->manager, &entry->map, NULL, stand_ins, &options));

    voxen_matrix points;
    voxen_map *real;
    options.snap = true, options.corners = corners;
    VOXEN_TRY(read_points(ctx, &points, place->dtype, field, corners));
    VOXEN_TRY(
        voxen_map_insert(ctx, field->manager, &real, entry->maps.point_maps, &points, &options));
    if (stand_ins)
        voxen_map_release(real); /* Its point map holds it, for the memory that it takes. */
    else
        *entry = (voxen_stored_maps){
            crossing_question(corners), {.field = field}, real, .map = real, .maps = entry->maps};
    place->result = (voxen_rows){.map = entry->map};
    return voxen_store_crossing(ctx, place, field, entry->map, corners);
}
