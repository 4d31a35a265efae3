#include "coords/order.h"

#include "coords/insert.h"
#include "coords/point_map.h"
#include "core/check.h"
#include "core/indices.h"
#include "core/matrix.h"
#include "voxen/binding.h"

#include <stdlib.h>
#include <string.h>

/* Each item takes memory, even if it is empty. */
enum { FEW_ITEMS = 1 << 20, MAX_CODE_BITS = 63 };

static voxen_status measure(voxen_context *ctx, voxen_map *map)
{
    const voxen_primitives *primitives = ctx->primitives;
    const bool shares_wait = !map->set.fetched && primitives->post_extent && !ctx->ledger;
    if (shares_wait)
        VOXEN_TRY(VOXEN_CALL(ctx, primitives->post_extent(ctx, &map->set)));
    VOXEN_TRY(voxen_map_fetch(ctx, map));
    if (map->is_measured || map->set.host.rows == 0)
        return VOXEN_OK;
    if (shares_wait)
        primitives->collect_extent(ctx, &map->extent);
    else
        VOXEN_TRY(VOXEN_CALL(ctx, primitives->measure_extent(ctx, &map->extent, &map->set)));
    map->is_measured = true;
    return VOXEN_OK;
}

static voxen_status find_span(voxen_context *ctx, voxen_map *map, int32_t *lowest, int32_t *highest)
{
    if (!map || !lowest || !highest || map->set.dims != VOXEN_CURVE_AXES)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "give a map with three axes, and two arrays");
    VOXEN_TRY(voxen_manager_enter(ctx, map->manager, "map"));
    VOXEN_TRY(measure(ctx, map));
    memcpy(lowest, map->extent.lowest, sizeof map->extent.lowest);
    memcpy(highest, map->extent.highest, sizeof map->extent.highest);
    return VOXEN_OK;
}

voxen_status voxen_map_span(voxen_context *ctx, voxen_map *map, int32_t *lowest, int32_t *highest)
{
    return VOXEN_CALL(ctx, find_span(ctx, map, lowest, highest));
}

/* Sets the origin, and returns the depth of a map with that extent and tensor stride. */
static int32_t frame_cells(int32_t *origin, const voxen_extent *extent, const int32_t *stride)
{
    int64_t largest = 0;
    for (int axis = 0; axis < VOXEN_CURVE_AXES; axis++) {
        const int32_t lowest = voxen_floor_div(extent->lowest[1 + axis], stride[axis]);
        origin[axis] = lowest < 0 ? lowest : 0;
        const int64_t highest =
            (int64_t)voxen_floor_div(extent->highest[1 + axis], stride[axis]) - origin[axis];
        largest = highest > largest ? highest : largest;
    }
    return voxen_bit_length((uint64_t)largest + 1);
}

/* It is never too small for the job's own cells, which negative ones could make it. */
static int32_t inherited_depth(const voxen_curve_job *job, const voxen_extent *extent,
                               const voxen_map *finest)
{
    int32_t origin[VOXEN_CURVE_AXES];
    const int32_t removed =
        voxen_bit_length((uint64_t)(job->tensor_stride[0] / finest->set.tensor_stride[0]) / 2);
    int32_t depth = frame_cells(origin, &finest->extent, finest->set.tensor_stride) - removed;
    for (int axis = 0; axis < VOXEN_CURVE_AXES; axis++) {
        const int64_t highest =
            voxen_floor_div(extent->highest[1 + axis], job->tensor_stride[axis]);
        const int32_t needed = voxen_bit_length((uint64_t)(highest - job->origin[axis]));
        depth = needed > depth ? needed : depth;
    }
    return depth;
}

static voxen_status check_sources(voxen_context *ctx, voxen_map *map,
                                  const voxen_order_options *options)
{
    VOXEN_CHECK_NOT_NULL(ctx, map);
    VOXEN_TRY(voxen_manager_enter(ctx, map->manager, "map"));
    const voxen_map *finest = options->finest;
    if (map->set.dims != VOXEN_CURVE_AXES || voxen_is_origin(map))
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "curves need a map with sites on %d axes",
                          VOXEN_CURVE_AXES);
    if ((unsigned)options->curve >= VOXEN_CURVE_COUNT)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "curve is %d, which is not a voxen_curve",
                          (int)options->curve);
    if (options->points && options->points->map != map)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "points is not from the map's insertion");
    if (finest ? finest->manager != map->manager || voxen_is_origin(finest)
               : options->inherits_depth)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "finest must be a map of the same manager");
    return VOXEN_OK;
}

static voxen_status describe(voxen_context *ctx, voxen_curve_job *job, voxen_map *map,
                             const voxen_order_options *options)
{
    VOXEN_TRY(check_sources(ctx, map, options));
    voxen_map *finest = options->finest;
    voxen_map *measured =
        finest && finest->is_root && finest->lineage == map->lineage ? finest : map;
    VOXEN_TRY(measure(ctx, measured));
    VOXEN_TRY(voxen_map_fetch(ctx, map));
    const voxen_extent *extent = &measured->extent;
    const int32_t most_items = map->set.host.rows > FEW_ITEMS ? map->set.host.rows : FEW_ITEMS;
    if (extent->lowest[0] < 0 || extent->highest[0] >= most_items)
        return voxen_fail(ctx, VOXEN_ERR_RANGE,
                          "the batch indices range from %d to %d; an order needs them from 0 to %d",
                          extent->lowest[0], extent->highest[0], most_items - 1);

    const voxen_links *points = options->points ? &options->points->links : NULL;
    *job = (voxen_curve_job){map->set.coords, points ? points->entry_voxels : NULL,
                             points ? (int32_t)points->points : map->set.host.rows,
                             extent->highest[0] + 1, .curve = options->curve};
    if (points && points->width != 1)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "points links each point to several rows");
    for (int axis = 0; axis < VOXEN_CURVE_AXES; axis++)
        job->tensor_stride[axis] = map->set.tensor_stride[axis];
    job->depth = frame_cells(job->origin, extent, job->tensor_stride);
    if (finest && options->inherits_depth) {
        VOXEN_TRY(measure(ctx, finest));
        job->depth = inherited_depth(job, extent, finest);
    }
    if (voxen_code_bits(job) > MAX_CODE_BITS)
        return voxen_fail(ctx, VOXEN_ERR_RANGE,
                          "%d items with cells of %d bits need codes of more than %d bits; move "
                          "the points to the origin, or use larger voxels",
                          job->items, job->depth, MAX_CODE_BITS);
    return VOXEN_OK;
}

voxen_status voxen_order_request(voxen_context *ctx, voxen_order **order, voxen_map *map,
                                 const voxen_order_options *options)
{
    voxen_curve_job job;
    VOXEN_TRY(describe(ctx, &job, map, options));
    voxen_order **first = options->points ? &options->points->orders : &map->orders;
    for (*order = *first; *order; *order = (*order)->next)
        if ((*order)->job.curve == job.curve && (*order)->job.depth == job.depth)
            return VOXEN_OK;
    *order = voxen_host_allocate(ctx, 1, sizeof **order, "an order");
    if (!*order)
        return VOXEN_ERR_MEMORY;
    **order = (voxen_order){*first, map->manager, .job = job};
    *first = *order;
    return VOXEN_OK;
}

static voxen_matrix starts_of(const voxen_context *ctx, const voxen_curve_job *job)
{
    return voxen_device_matrix(ctx, job->starts, job->items + 1, 1, VOXEN_I32);
}

static size_t order_bytes(const voxen_curve_job *job)
{
    return ((size_t)job->rows + (size_t)job->items + 1) * sizeof(int32_t);
}

static voxen_status build(voxen_context *ctx, voxen_order *const *orders, int32_t count)
{
    voxen_buffer_part parts[VOXEN_MAX_SORTED_TOGETHER] = {0};
    for (int32_t i = 0; i < count; i++)
        parts[i] = (voxen_buffer_part){&orders[i]->storage, order_bytes(&orders[i]->job)};
    VOXEN_TRY(voxen_buffers_allocate(ctx, parts, count, "orders"));
    voxen_curve_job jobs[VOXEN_MAX_SORTED_TOGETHER];
    int32_t job_count = 0;
    for (int32_t i = 0; i < count; i++) {
        voxen_curve_job *job = &orders[i]->job;
        job->order = orders[i]->storage.data;
        job->starts = job->order + job->rows;
        const voxen_matrix starts = starts_of(ctx, job);
        if (job->rows > 0)
            jobs[job_count++] = *job;
        else
            VOXEN_TRY(voxen_zero(ctx, &starts));
    }
    return job_count > 0 ? ctx->primitives->sort_along_curves(ctx, jobs, job_count) : VOXEN_OK;
}

static bool is_among(const voxen_order *order, voxen_order *const *orders, int32_t count)
{
    while (count > 0 && orders[count - 1] != order)
        count--;
    return count > 0;
}

/* Builds those from `*next` on that can share a sort, in which a job's number lies above its codes.
 */
static voxen_status build_together(voxen_context *ctx, voxen_order *const *orders, int32_t count,
                                   int32_t *next)
{
    voxen_order *taken[VOXEN_MAX_SORTED_TOGETHER];
    int32_t taken_count = 0, bits = 0;
    int64_t rows = 0;
    for (; *next < count && taken_count < VOXEN_MAX_SORTED_TOGETHER; ++*next) {
        voxen_order *order = orders[*next];
        if (order->storage.data || is_among(order, taken, taken_count))
            continue;
        bits = voxen_code_bits(&order->job) > bits ? voxen_code_bits(&order->job) : bits;
        rows += order->job.rows;
        if (bits + voxen_bit_length((uint64_t)taken_count) > MAX_CODE_BITS || rows > INT32_MAX)
            break;
        taken[taken_count++] = order;
    }
    const voxen_status status = taken_count > 0 ? build(ctx, taken, taken_count) : VOXEN_OK;
    for (int32_t i = 0; i < taken_count; i++) {
        voxen_manager_mark_built(ctx, taken[i]->manager);
        if (status != VOXEN_OK)
            voxen_buffer_free(&taken[i]->storage);
    }
    return status;
}

voxen_status voxen_orders_build(voxen_context *ctx, voxen_order *const *orders, int32_t count)
{
    for (int32_t next = 0; next < count;)
        VOXEN_TRY(VOXEN_CALL(ctx, build_together(ctx, orders, count, &next)));
    return VOXEN_OK;
}

voxen_status voxen_order_smallest_item(voxen_context *ctx, voxen_order *order, int32_t *rows)
{
    const voxen_curve_job *job = &order->job;
    *rows = order->smallest_item ? order->smallest_item : job->rows;
    if (order->smallest_item || job->items == 1)
        return VOXEN_OK;
    const voxen_matrix column = starts_of(ctx, job);
    int32_t *starts;
    const voxen_status status = voxen_read_column(ctx, &starts, &column);
    for (int32_t item = 0; status == VOXEN_OK && item < job->items; item++) {
        const int32_t size = starts[item + 1] - starts[item];
        *rows = size > 0 && size < *rows ? size : *rows;
    }
    free(starts);
    order->smallest_item = status == VOXEN_OK ? *rows : 0;
    return status;
}

void voxen_orders_free(voxen_order *first)
{
    while (first) {
        voxen_order *order = first;
        first = order->next;
        voxen_manager_free_buffer(order->manager, &order->storage);
        free(order);
    }
}

static voxen_status view_order(voxen_context *ctx, voxen_map *map, voxen_matrix *rows,
                               voxen_matrix *starts, const voxen_order_options *given)
{
    voxen_order_options options;
    voxen_order *order;
    VOXEN_TRY(voxen_read_options(ctx, "options", &options, sizeof options, given));
    VOXEN_TRY(voxen_order_request(ctx, &order, map, &options));
    VOXEN_TRY(voxen_orders_build(ctx, &order, 1));
    if (rows)
        *rows = voxen_device_matrix(ctx, order->job.order, order->job.rows, 1, VOXEN_I32);
    if (starts)
        *starts = starts_of(ctx, &order->job);
    return VOXEN_OK;
}

voxen_status voxen_map_order(voxen_context *ctx, voxen_map *map, voxen_matrix *order,
                             voxen_matrix *starts, const voxen_order_options *options)
{
    return VOXEN_CALL(ctx, view_order(ctx, map, order, starts, options));
}

static voxen_status write_codes(voxen_context *ctx, voxen_map *map, const voxen_matrix *codes,
                                const voxen_order_options *given)
{
    voxen_order_options options;
    voxen_curve_job job;
    VOXEN_TRY(voxen_read_options(ctx, "options", &options, sizeof options, given));
    VOXEN_TRY(describe(ctx, &job, map, &options));
    VOXEN_TRY(voxen_check_matrix(ctx, "codes", codes, job.rows, 2, VOXEN_I32));
    if (codes->rows > 1 && codes->stride != codes->cols)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "codes has gaps between its rows");
    return job.rows > 0 ? ctx->primitives->write_codes(ctx, codes->data, &job) : VOXEN_OK;
}

voxen_status voxen_map_codes(voxen_context *ctx, voxen_map *map, const voxen_matrix *codes,
                             const voxen_order_options *options)
{
    return VOXEN_CALL(ctx, write_codes(ctx, map, codes, options));
}

static voxen_status sort_map(voxen_context *ctx, voxen_map **sorted, voxen_map *map)
{
    VOXEN_CHECK_NOT_NULL(ctx, sorted);
    *sorted = NULL;
    voxen_curve_job job;
    voxen_matrix coordinates;
    VOXEN_TRY(describe(ctx, &job, map, &(voxen_order_options){0}));
    VOXEN_TRY(voxen_map_coordinates(ctx, map, &coordinates));
    job.by_axes = true;
    job.order = voxen_scratch(ctx, order_bytes(&job), "an order");
    if (!job.order)
        return VOXEN_ERR_MEMORY;
    job.starts = job.order + job.rows;
    if (job.rows > 0)
        VOXEN_TRY(ctx->primitives->sort_along_curves(ctx, &job, 1));
    voxen_site_job sites = {&coordinates, job.order, .count = job.rows};
    VOXEN_TRY(voxen_make_sites(ctx, &sites));
    return voxen_insert_sites(ctx, map->manager, sorted, sites.sites, sites.count,
                              map->set.tensor_stride, NULL);
}

voxen_status voxen_map_sort(voxen_context *ctx, voxen_map **sorted, voxen_map *map)
{
    return VOXEN_CALL(ctx, sort_map(ctx, sorted, map));
}
