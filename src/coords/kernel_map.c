/* Finding or making the kernel map of a window or a geometry, and its output map. */
#include "coords/manager.h"
#include "coords/window.h"

#include "core/check.h"
#include "voxen/binding.h"

#include <inttypes.h>
#include <string.h>

/* Whether x - offset can stand in for the inverse of x * scale + offset. */
static bool is_negatable(const voxen_stencil *stencil, int32_t dims)
{
    for (int axis = 0; axis < dims; axis++)
        if (stencil->scale[axis] != 1)
            return false;
    for (int32_t i = 0; i < stencil->volume * dims; i++)
        if (stencil->offsets[i] == INT32_MIN)
            return false;
    return true;
}

static void describe_tables(voxen_relation *relation, const voxen_stencil *stencil, int32_t dims)
{
    const size_t row_bytes = (size_t)dims * sizeof(int32_t);
    const int32_t volume = stencil->volume, values = volume * dims;
    int32_t *offsets = relation->offsets, *negated = offsets + values;
    memcpy(offsets, stencil->offsets, (size_t)volume * row_bytes);
    voxen_coord_set *query = &relation->query->set, *target = &relation->target->set;
    relation->direct = (voxen_table){.query = query, .target = target, .stencil = *stencil};
    relation->direct.stencil.offsets = offsets;
    relation->reverse =
        (voxen_table){.query = target, .target = query, .stencil = relation->direct.stencil};
    if (!is_negatable(stencil, dims)) {
        relation->reverse.stencil.inverse = true;
        return;
    }
    for (int32_t i = 0; i < values; i++)
        negated[i] = -offsets[i];
    relation->reverse.stencil.offsets = negated;
    relation->symmetric = query == target;
    for (int32_t i = 0; i < values && relation->symmetric; i += dims)
        relation->symmetric = memcmp(&offsets[i], &negated[values - dims - i], row_bytes) == 0;
    relation->identity = relation->symmetric && volume == 1;
}

/* Returns a reference to the kernel map between two maps that the caller keeps alive. */
static voxen_status relate(voxen_context *ctx, voxen_kernel_map **kernel_map, voxen_map *in,
                           voxen_map *out, const voxen_stencil *stencil, bool transposed)
{
    voxen_manager *manager = in->manager;
    voxen_map *query = transposed ? in : out, *target = transposed ? out : in;
    pthread_mutex_lock(&manager->lock);
    voxen_relation *relation = voxen_manager_look_up_relation(query, target, stencil);
    if (!relation) {
        const size_t bytes = 2 * sizeof(int32_t) * (size_t)stencil->volume * (size_t)manager->dims;
        relation = voxen_transient_allocate(ctx, 1, sizeof *relation + bytes, "a kernel map");
        if (relation) {
            relation->query = query;
            relation->target = target;
            relation->plain = (voxen_kernel_map){relation, false};
            relation->transposed = (voxen_kernel_map){relation, true};
            describe_tables(relation, stencil, manager->dims);
            voxen_manager_add_relation(relation);
        }
    }
    pthread_mutex_unlock(&manager->lock);
    if (!relation)
        return VOXEN_ERR_MEMORY;
    voxen_map_retain(in);
    voxen_map_retain(out);
    *kernel_map = transposed ? &relation->transposed : &relation->plain;
    return VOXEN_OK;
}

static int32_t remainder_of(const voxen_stencil *stencil, int32_t dims, int64_t offset)
{
    int32_t remainder = 0;
    for (int axis = 0; axis < dims; axis++) {
        const int32_t scale = stencil->scale[axis];
        remainder =
            remainder * scale + (stencil->offsets[offset * dims + axis] % scale + scale) % scale;
    }
    return remainder;
}

/* Of a strided layer's offsets, only those with a row's own remainder lead from it to a site. */
static void list_divisible(voxen_stencil_job *job, int32_t dims)
{
    const voxen_stencil *stencil = &job->stencil;
    job->sites_per_row = stencil->volume;
    int64_t remainders = 1;
    for (int axis = 0; axis < dims && remainders <= VOXEN_MAX_DIVISIBLE; axis++)
        remainders *= stencil->scale[axis];
    if (!stencil->inverse || remainders > VOXEN_MAX_DIVISIBLE || stencil->volume > UINT8_MAX)
        return;
    uint8_t counts[VOXEN_MAX_DIVISIBLE] = {0};
    int32_t most = 1;
    for (int32_t j = 0; j < stencil->volume; j++) {
        const int32_t count = ++counts[remainder_of(stencil, dims, j)];
        most = count > most ? count : most;
    }
    if (remainders * most > VOXEN_MAX_DIVISIBLE)
        return;
    job->sites_per_row = most;
    memset(job->divisible, stencil->volume, sizeof job->divisible);
    for (int32_t j = stencil->volume - 1; j >= 0; j--) {
        const int32_t remainder = remainder_of(stencil, dims, j);
        job->divisible[remainder * most + --counts[remainder]] = (uint8_t)j;
    }
}

/* Then the map has no more rows than its source and cannot fail, so nobody need wait for it. */
static bool is_like_stride(const voxen_stencil_job *job)
{
    return job->sites_per_row == 1 && job->bounds.bounded;
}

static voxen_status fill_generated(voxen_context *ctx, voxen_map *draft,
                                   const voxen_stencil_job *job)
{
    if (draft->set.capacity == 0)
        return VOXEN_OK;
    VOXEN_TRY(VOXEN_CALL(ctx, ctx->primitives->insert_generated(ctx, &draft->set, job)));
    voxen_manager_mark_built(ctx, draft->manager);
    if (is_like_stride(job))
        return VOXEN_OK;
    VOXEN_TRY(voxen_map_fetch(ctx, draft));
    if (draft->set.host.first_bad_row != UINT32_MAX)
        return voxen_fail(ctx, VOXEN_ERR_RANGE,
                          "input row %" PRIu32 " generates a coordinate beyond int32",
                          draft->set.host.first_bad_row);
    VOXEN_TRY(voxen_map_trim(ctx, draft));
    voxen_manager_mark_built(ctx, draft->manager);
    return VOXEN_OK;
}

/* Returns a reference to a new map of the stencil's sites around `source`. */
static voxen_status generate(voxen_context *ctx, voxen_map **map, voxen_map *source,
                             const voxen_stencil *stencil, const voxen_bounds *bounds,
                             const int32_t *tensor_stride, const char *id)
{
    const voxen_coord_set *from = &source->set;
    voxen_stencil_job job = {from, *stencil, .bounds = *bounds};
    list_divisible(&job, from->dims);
    if (!is_like_stride(&job))
        VOXEN_TRY(voxen_map_fetch(ctx, source));
    const int64_t rows = from->fetched ? from->host.rows : from->capacity;
    const int64_t candidates = rows * job.sites_per_row;
    if (candidates > VOXEN_MAX_ROWS)
        return voxen_fail(ctx, VOXEN_ERR_RANGE,
                          "%" PRId64
                          " rows times %d offsets are more than the %d sites of one insertion",
                          rows, job.sites_per_row, VOXEN_MAX_ROWS);
    voxen_map *draft;
    VOXEN_TRY(voxen_map_draft(ctx, source->manager, &draft, tensor_stride, id, candidates));
    const voxen_status status = fill_generated(ctx, draft, &job);
    if (status != VOXEN_OK) {
        voxen_map_discard(draft);
        return status;
    }
    voxen_map_publish(draft, NULL);
    *map = draft;
    return VOXEN_OK;
}

static voxen_status check_maps(voxen_context *ctx, voxen_kernel_map **kernel_map, voxen_map *in,
                               const voxen_map *out)
{
    VOXEN_CHECK_NOT_NULL(ctx, kernel_map);
    *kernel_map = NULL;
    VOXEN_CHECK_NOT_NULL(ctx, in);
    if (out && out->manager != in->manager)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "in and out belong to different managers");
    return voxen_manager_enter(ctx, in->manager, "in");
}

/* The sites are first found in units of the output's tensor stride, which drops the others. */
static voxen_status expand_forward(voxen_context *ctx, voxen_map **out, voxen_map *in,
                                   const int32_t *coarser, voxen_stencil stencil)
{
    static const int32_t no_offset[VOXEN_MAX_DIMS] = {0};
    static const int32_t ones[VOXEN_MAX_DIMS] = {1, 1, 1, 1, 1, 1, 1};
    memcpy(stencil.scale, coarser, (size_t)in->set.dims * sizeof *coarser);
    voxen_map *units;
    stencil.inverse = true;
    VOXEN_TRY(generate(ctx, &units, in, &stencil, &(voxen_bounds){0}, ones, NULL));
    stencil.inverse = false;
    stencil.volume = 1;
    stencil.offsets = no_offset;
    const voxen_status status =
        generate(ctx, out, units, &stencil, &(voxen_bounds){0}, stencil.scale,
                 voxen_manager_free_id(in->manager, stencil.scale, ""));
    voxen_map_release(units);
    return status;
}

static voxen_status provide_output(voxen_context *ctx, voxen_map **out, voxen_map *in,
                                   const voxen_window *window, const voxen_window_output *rule,
                                   const voxen_stencil *stencil)
{
    const int32_t *stride = rule->tensor_stride;
    if (rule->origin == VOXEN_OUTPUT_STRIDED)
        return voxen_map_stride(ctx, out, in, window->stride);
    if (!window->transposed)
        return expand_forward(ctx, out, in, stride, *stencil);
    if (rule->origin == VOXEN_OUTPUT_FINER)
        *out = voxen_manager_look_up(in->manager, stride, "");
    return *out ? VOXEN_OK
                : generate(ctx, out, in, stencil, &(voxen_bounds){0}, stride,
                           voxen_manager_free_id(in->manager, stride, ""));
}

static voxen_status relate_by_window(voxen_context *ctx, voxen_kernel_map **kernel_map,
                                     voxen_map *in, voxen_map *out, const voxen_window *window,
                                     int32_t *offsets)
{
    voxen_window_output rule = {0};
    if (!out)
        VOXEN_TRY(
            voxen_find_window_output(ctx, &rule, window, in->set.dims, in->set.tensor_stride));
    /* Offsets are in units of the finer side's tensor stride. */
    const int32_t *finer = !window->transposed ? in->set.tensor_stride
                           : out               ? out->set.tensor_stride
                                               : rule.tensor_stride;
    VOXEN_TRY(voxen_window_offsets(ctx, offsets, window, in->set.dims, finer));
    voxen_stencil stencil = {.volume = window->offset_count, .offsets = offsets};
    for (int axis = 0; axis < VOXEN_MAX_DIMS; axis++)
        stencil.scale[axis] = 1;

    if (out)
        voxen_map_retain(out);
    else
        VOXEN_TRY(provide_output(ctx, &out, in, window, &rule, &stencil));
    const voxen_status status = relate(ctx, kernel_map, in, out, &stencil, window->transposed);
    voxen_map_release(out);
    return status;
}

static voxen_status from_window(voxen_context *ctx, voxen_kernel_map **kernel_map, voxen_map *in,
                                voxen_map *out, const voxen_window *given)
{
    VOXEN_TRY(check_maps(ctx, kernel_map, in, out));
    voxen_window window;
    VOXEN_TRY(voxen_read_window(ctx, &window, given, in->set.dims));
    int32_t *offsets = voxen_transient_allocate(ctx, (size_t)window.offset_count,
                                                (size_t)in->set.dims * sizeof *offsets, "offsets");
    if (!offsets)
        return VOXEN_ERR_MEMORY;
    const voxen_status status = relate_by_window(ctx, kernel_map, in, out, &window, offsets);
    voxen_transient_free(ctx, offsets);
    return status;
}

voxen_status voxen_kernel_map_from_window(voxen_context *ctx, voxen_kernel_map **kernel_map,
                                          voxen_map *in, voxen_map *out, const voxen_window *window)
{
    return VOXEN_CALL(ctx, from_window(ctx, kernel_map, in, out, window));
}

static voxen_status from_geometry(voxen_context *ctx, voxen_kernel_map **kernel_map, voxen_map *in,
                                  voxen_map *out, const voxen_geometry *geometry)
{
    VOXEN_TRY(check_maps(ctx, kernel_map, in, out));
    VOXEN_CHECK_NOT_NULL(ctx, geometry);
    voxen_geometry read;
    VOXEN_TRY(voxen_read_options(ctx, "geometry", &read, sizeof read, geometry));
    VOXEN_TRY(voxen_read_axes(ctx, "scale", read.scale, in->set.dims));
    VOXEN_TRY(voxen_check_offsets(ctx, read.offsets, read.offset_count));
    voxen_stencil stencil = {.volume = read.offset_count, .offsets = read.offsets};
    voxen_bounds bounds = {.bounded = read.bounded};
    for (int axis = 0; axis < VOXEN_MAX_DIMS; axis++) {
        stencil.scale[axis] = read.scale[axis];
        bounds.lower[axis] = read.lower[axis];
        bounds.upper[axis] = read.upper[axis];
        if (read.bounded && axis < in->set.dims && read.lower[axis] > read.upper[axis])
            return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "lower[%d] is %d, above upper[%d], %d", axis,
                              read.lower[axis], axis, read.upper[axis]);
    }
    if (out) {
        voxen_map_retain(out);
    } else {
        voxen_stencil outward = stencil;
        outward.inverse = !read.transposed;
        VOXEN_TRY(generate(ctx, &out, in, &outward, &bounds, in->set.tensor_stride, NULL));
    }
    const voxen_status status = relate(ctx, kernel_map, in, out, &stencil, read.transposed);
    voxen_map_release(out);
    return status;
}

voxen_status voxen_kernel_map_from_geometry(voxen_context *ctx, voxen_kernel_map **kernel_map,
                                            voxen_map *in, voxen_map *out,
                                            const voxen_geometry *geometry)
{
    return VOXEN_CALL(ctx, from_geometry(ctx, kernel_map, in, out, geometry));
}

void voxen_kernel_map_release(voxen_kernel_map *kernel_map)
{
    if (!kernel_map)
        return;
    /* The first release may free the relation. */
    voxen_map *query = kernel_map->relation->query, *target = kernel_map->relation->target;
    voxen_map_release(query);
    voxen_map_release(target);
}

voxen_map *voxen_kernel_map_input(const voxen_kernel_map *kernel_map)
{
    if (!kernel_map)
        return NULL;
    return kernel_map->transposed ? kernel_map->relation->query : kernel_map->relation->target;
}

voxen_map *voxen_kernel_map_output(const voxen_kernel_map *kernel_map)
{
    if (!kernel_map)
        return NULL;
    return kernel_map->transposed ? kernel_map->relation->target : kernel_map->relation->query;
}

int32_t voxen_kernel_map_volume(const voxen_kernel_map *kernel_map)
{
    return kernel_map ? kernel_map->relation->direct.stencil.volume : 0;
}
