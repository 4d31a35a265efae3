/* The calls of voxen/search.h. */
#include "core/check.h"
#include "core/indices.h"
#include "core/matrix.h"

#include <float.h>
#include <stdlib.h>

enum { AXES = 3 };

static voxen_status check_batch(voxen_context *ctx, const char *name, const char *starts_name,
                                const voxen_point_batch *batch, int64_t starts)
{
    VOXEN_TRY(voxen_check_matrix(ctx, name, &batch->points, VOXEN_ANY, AXES, VOXEN_F32));
    return voxen_check_starts(ctx, starts_name, &batch->starts, starts, batch->points.rows, false);
}

static voxen_status check_apart(voxen_context *ctx, const char *name, const voxen_matrix *result,
                                const voxen_point_batch *batch)
{
    VOXEN_TRY(voxen_check_disjoint(ctx, name, result, "points", &batch->points));
    return voxen_check_disjoint(ctx, name, result, "starts", &batch->starts);
}

static voxen_status find_nothing(voxen_context *ctx, const voxen_search_job *job)
{
    const voxen_matrix *distances = &job->distances;
    float *row = voxen_host_allocate(ctx, (size_t)distances->cols, sizeof *row, "distances");
    float *shift = voxen_scratch(ctx, (size_t)distances->cols * sizeof *row, "distances");
    for (int64_t col = 0; row && col < distances->cols; col++)
        row[col] = INFINITY;
    const voxen_status status = row && shift
                                    ? voxen_copy_bytes(ctx, VOXEN_COPY_TO_DEVICE, shift, row,
                                                       (size_t)distances->cols * sizeof *row)
                                    : VOXEN_ERR_MEMORY;
    free(row);
    VOXEN_TRY(status);
    VOXEN_TRY(voxen_zero(ctx, distances));
    VOXEN_TRY(voxen_affine(ctx, distances, distances, &(voxen_epilogue){.shift = shift}));
    return voxen_fill_no_row(ctx, &job->rows);
}

static voxen_status find(voxen_context *ctx, const voxen_matrix *rows,
                         const voxen_matrix *distances, const voxen_point_batch *points,
                         const voxen_point_batch *queries, const voxen_search_options *given)
{
    voxen_search_options options;
    VOXEN_CHECK_NOT_NULL(ctx, points);
    VOXEN_CHECK_NOT_NULL(ctx, queries);
    VOXEN_TRY(voxen_read_options(ctx, "options", &options, sizeof options, given));
    if (!(options.radius >= 0))
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "radius is %g; it must be positive",
                          options.radius);
    VOXEN_TRY(check_batch(ctx, "points", "the points' starts", points, points->starts.rows));
    VOXEN_TRY(check_batch(ctx, "queries", "the queries' starts", queries, points->starts.rows));
    VOXEN_TRY(voxen_check_matrix(ctx, "rows", rows, queries->points.rows, VOXEN_ANY, VOXEN_I32));
    if (points->points.rows + rows->rows > INT32_MAX || rows->cols > INT32_MAX)
        return voxen_fail(ctx, VOXEN_ERR_RANGE, "there are too many points and queries");
    const float radius =
        options.radius > 0 && options.radius < FLT_MAX ? (float)options.radius : INFINITY;
    voxen_search_job job = {*points, *queries, *rows, .limit = radius * radius,
                            .takes_first = options.takes_first};
    if (distances) {
        VOXEN_TRY(
            voxen_check_matrix(ctx, "distances", distances, rows->rows, rows->cols, VOXEN_F32));
        VOXEN_TRY(voxen_check_disjoint(ctx, "distances", distances, "rows", rows));
        job.distances = *distances;
    } else {
        VOXEN_TRY(voxen_scratch_matrix(ctx, &job.distances, rows->rows, rows->cols, VOXEN_F32,
                                       "distances"));
    }
    for (int i = 0; i < 2; i++) {
        VOXEN_TRY(check_apart(ctx, "rows", rows, i ? points : queries));
        VOXEN_TRY(check_apart(ctx, "distances", &job.distances, i ? points : queries));
    }
    if (voxen_is_empty(rows))
        return VOXEN_OK;
    return points->points.rows > 0 ? ctx->primitives->find_neighbours(ctx, &job)
                                   : find_nothing(ctx, &job);
}

voxen_status voxen_find_neighbours(voxen_context *ctx, const voxen_matrix *rows,
                                   const voxen_matrix *distances, const voxen_point_batch *points,
                                   const voxen_point_batch *queries,
                                   const voxen_search_options *options)
{
    return VOXEN_CALL(ctx, find(ctx, rows, distances, points, queries, options));
}

static voxen_status check_sources(voxen_context *ctx, const voxen_matrix *sample_starts,
                                  const voxen_matrix *point_starts)
{
    int32_t *samples = NULL, *points = NULL;
    voxen_status status = voxen_read_column(ctx, &samples, sample_starts);
    if (status == VOXEN_OK)
        status = voxen_read_column(ctx, &points, point_starts);
    for (int32_t item = 0; status == VOXEN_OK && item < point_starts->rows - 1; item++)
        if (samples[item + 1] > samples[item] && points[item + 1] == points[item])
            status = voxen_fail(ctx, VOXEN_ERR_RANGE, "item %d has no points to sample", item);
    free(samples);
    free(points);
    return status;
}

static voxen_status sample(voxen_context *ctx, const voxen_matrix *rows,
                           const voxen_matrix *sample_starts, const voxen_point_batch *points)
{
    VOXEN_CHECK_NOT_NULL(ctx, points);
    VOXEN_TRY(check_batch(ctx, "points", "the points' starts", points, points->starts.rows));
    VOXEN_TRY(voxen_check_column(ctx, "rows", rows, VOXEN_ANY));
    VOXEN_TRY(voxen_check_starts(ctx, "sample_starts", sample_starts, points->starts.rows,
                                 rows->rows, false));
    VOXEN_TRY(check_sources(ctx, sample_starts, &points->starts));
    VOXEN_TRY(check_apart(ctx, "rows", rows, points));
    VOXEN_TRY(voxen_check_disjoint(ctx, "rows", rows, "sample_starts", sample_starts));
    const voxen_sampling_job job = {*points, sample_starts->data, rows->data};
    return rows->rows > 0 ? ctx->primitives->sample_farthest(ctx, &job) : VOXEN_OK;
}

voxen_status voxen_sample_farthest(voxen_context *ctx, const voxen_matrix *rows,
                                   const voxen_matrix *sample_starts,
                                   const voxen_point_batch *points)
{
    return VOXEN_CALL(ctx, sample(ctx, rows, sample_starts, points));
}
