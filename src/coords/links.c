#include "coords/links.h"

#include "coords/insert.h"
#include "core/dtype.h"
#include "core/matrix.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

voxen_status voxen_links_allocate(voxen_context *ctx, voxen_links *links, voxen_dtype weight_dtype)
{
    if (links->size > VOXEN_MAX_ROWS)
        return voxen_fail(ctx, VOXEN_ERR_RANGE,
                          "%" PRId64 " entries are more than the %d of one point map", links->size,
                          VOXEN_MAX_ROWS);
    const size_t size = (size_t)links->size, column = voxen_aligned(size * sizeof(int32_t));
    const size_t weights_at = links->width ? column : 2 * column;
    const size_t weight_bytes =
        voxen_is_float(weight_dtype) ? size * voxen_dtype_size(weight_dtype) : 0;
    links->weight_dtype = weight_dtype;
    VOXEN_TRY(
        voxen_buffer_allocate(ctx, &links->entries, weights_at + weight_bytes, "a point map"));
    char *memory = links->entries.data;
    links->entry_voxels = (int32_t *)memory;
    links->entry_points = memory && !links->width ? (int32_t *)(memory + column) : NULL;
    links->weights = weight_bytes ? memory + weights_at : NULL;
    return VOXEN_OK;
}

void voxen_links_free(voxen_manager *manager, voxen_links *links)
{
    voxen_manager_free_buffer(manager, &links->by_point);
    voxen_manager_free_buffer(manager, &links->by_voxel);
    voxen_manager_free_buffer(manager, &links->entries);
    *links = (voxen_links){0};
}

/* Fills in the starts and members of `lists`, sorting the entries by `owner` the first time. */
static voxen_status sort_entries(voxen_context *ctx, voxen_manager *manager, voxen_lists *lists,
                                 voxen_buffer *buffer, const int32_t *owner)
{
    const size_t starts_bytes = voxen_aligned((size_t)(lists->count + 1) * sizeof(int32_t));
    const bool built = buffer->data != NULL;
    if (!built)
        VOXEN_TRY(voxen_buffer_allocate(ctx, buffer,
                                        starts_bytes + (size_t)lists->size * sizeof(int32_t),
                                        "the lists of a point map"));
    int32_t *starts = buffer->data;
    const voxen_segments segments = {lists->count, lists->size, owner, starts,
                                     starts + starts_bytes / sizeof(int32_t)};
    lists->starts = segments.starts;
    lists->members = segments.members;
    if (built)
        return VOXEN_OK;
    const voxen_matrix all_starts =
        voxen_device_matrix(ctx, starts, lists->count + 1, 1, VOXEN_I32);
    const voxen_status status =
        lists->size > 0 && lists->count > 0
            ? VOXEN_CALL(ctx, ctx->primitives->build_segments(ctx, &segments))
            : voxen_zero(ctx, &all_starts);
    if (status != VOXEN_OK)
        voxen_buffer_free(buffer);
    voxen_manager_mark_built(ctx, manager);
    return status;
}

static voxen_lists lists_of(const voxen_links *links, int64_t count, const int32_t *rows)
{
    return (voxen_lists){.form = VOXEN_LISTS_SORTED,
                         .count = count,
                         .size = links->size,
                         .width = links->width ? links->width : 1,
                         .rows = rows,
                         .weights = links->weights,
                         .weight_dtype = links->weight_dtype,
                         .complete = links->complete};
}

voxen_status voxen_links_by_voxel(voxen_context *ctx, voxen_manager *manager, voxen_lists *lists,
                                  voxen_links *links)
{
    *lists = lists_of(links, links->voxels, links->entry_points);
    if (!links->lent_starts)
        return sort_entries(ctx, manager, lists, &links->by_voxel, links->entry_voxels);
    lists->starts = links->lent_starts;
    lists->members = links->lent_members;
    return VOXEN_OK;
}

voxen_status voxen_links_by_point(voxen_context *ctx, voxen_manager *manager, voxen_lists *lists,
                                  voxen_links *links)
{
    *lists = lists_of(links, links->points, links->entry_voxels);
    if (links->size > 0 && !links->entry_voxels)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "the point map was lent no voxels of points");
    if (!links->width)
        return sort_entries(ctx, manager, lists, &links->by_point, links->entry_points);
    lists->form = VOXEN_LISTS_ROWS;
    return VOXEN_OK;
}

voxen_status voxen_bad_row_create(voxen_context *ctx, uint32_t **word)
{
    voxen_matrix matrix;
    VOXEN_TRY(voxen_scratch_matrix(ctx, &matrix, 1, 1, VOXEN_I32, "a flag"));
    *word = matrix.data;
    return voxen_fill_no_row(ctx, &matrix);
}

voxen_status voxen_bad_row_read(voxen_context *ctx, uint32_t *row, const uint32_t *word)
{
    return voxen_copy_bytes(ctx, VOXEN_COPY_TO_HOST, row, word, sizeof *row);
}

static bool can_leave_int32(const voxen_site_job *job)
{
    bool can = job->points->dtype != VOXEN_I32 || job->corners;
    for (int64_t axis = 0; job->voxelizer.snap && axis < job->points->cols - 1; axis++)
        can |= (job->tensor_stride[axis] & (job->tensor_stride[axis] - 1)) != 0;
    return can;
}

voxen_status voxen_make_sites(voxen_context *ctx, voxen_site_job *job)
{
    const int64_t cols = job->points->cols;
    voxen_matrix sites;
    VOXEN_TRY(voxen_scratch_matrix(ctx, &sites,
                                   job->corners ? job->count << (cols - 1) : job->count, cols,
                                   VOXEN_I32, "the sites of points"));
    job->sites = sites.data;
    if (job->count == 0)
        return VOXEN_OK;
    VOXEN_TRY(voxen_bad_row_create(ctx, &job->first_bad_row));
    VOXEN_TRY(ctx->primitives->make_sites(ctx, job));
    uint32_t bad_row = UINT32_MAX;
    if (can_leave_int32(job) && !ctx->ledger) /* Its sets are checked as they are padded. */
        VOXEN_TRY(voxen_bad_row_read(ctx, &bad_row, job->first_bad_row));
    return bad_row == UINT32_MAX ? VOXEN_OK : voxen_report_bad_point(ctx, job->points, bad_row);
}

voxen_status voxen_links_locate(voxen_context *ctx, voxen_links *links, voxen_map *map,
                                voxen_site_job job)
{
    VOXEN_TRY(voxen_map_fetch(ctx, map));
    const int32_t width = job.corners ? 1 << map->set.dims : 1;
    *links = (voxen_links){job.count, map->set.host.rows, job.count * width, .width = width};
    VOXEN_TRY(voxen_links_allocate(ctx, links,
                                   job.corners ? voxen_wide_dtype(job.points->dtype) : VOXEN_I32));
    memcpy(job.tensor_stride, map->set.tensor_stride, sizeof job.tensor_stride);
    job.weights = links->weights;
    VOXEN_TRY(voxen_make_sites(ctx, &job));
    const voxen_matrix sites =
        voxen_device_matrix(ctx, job.sites, links->size, job.points->cols, VOXEN_I32);
    const voxen_matrix found =
        voxen_device_matrix(ctx, links->entry_voxels, links->size, 1, VOXEN_I32);
    const voxen_status status = voxen_map_find(ctx, map, &found, &sites);
    voxen_manager_mark_built(ctx, map->manager);
    return status;
}

voxen_status voxen_report_bad_index(voxen_context *ctx, const char *name, const int32_t *indices,
                                    int64_t size, int64_t count)
{
    int32_t *host = voxen_host_allocate(ctx, (size_t)size, sizeof *host, "a message");
    if (!host)
        return VOXEN_ERR_MEMORY;
    voxen_status status =
        voxen_copy_bytes(ctx, VOXEN_COPY_TO_HOST, host, indices, (size_t)size * sizeof *host);
    int64_t row = 0;
    while (row + 1 < size && host[row] >= 0 && host[row] < count)
        row++;
    if (status == VOXEN_OK)
        status =
            voxen_fail(ctx, VOXEN_ERR_RANGE,
                       "row %" PRId64 " of %s is %d, but must be at least 0 and below %" PRId64,
                       row, name, host[row], count);
    free(host);
    return status;
}

voxen_status voxen_links_select(voxen_context *ctx, voxen_links *links, const int32_t *mask,
                                int64_t rows)
{
    enum { DROPPED, KEPT, KINDS };
    int32_t starts[KINDS + 1] = {0};
    int32_t *memory =
        voxen_scratch(ctx, (size_t)(KINDS + 1 + rows) * sizeof *memory, "selecting rows");
    if (!memory)
        return VOXEN_ERR_MEMORY;
    const voxen_segments kinds = {KINDS, rows, mask, memory, memory + KINDS + 1};
    if (rows > 0) {
        VOXEN_TRY(ctx->primitives->build_segments(ctx, &kinds));
        VOXEN_TRY(voxen_copy_bytes(ctx, VOXEN_COPY_TO_HOST, starts, kinds.starts, sizeof starts));
    }
    if (starts[KINDS] != rows)
        return voxen_report_bad_index(ctx, "mask", mask, rows, KINDS);
    const int64_t kept = rows - starts[KEPT];
    *links = (voxen_links){kept, rows, kept, .width = 1, .complete = true};
    VOXEN_TRY(voxen_links_allocate(ctx, links, VOXEN_I32));
    return voxen_copy_bytes(ctx, VOXEN_COPY_ON_DEVICE, links->entry_voxels,
                            kinds.members + starts[KEPT], (size_t)kept * sizeof(int32_t));
}
