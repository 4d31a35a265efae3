/* Searches that look at every point. */
#include "ref/ref.h"

#include <math.h>

static float distance_between(const voxen_matrix *a, int64_t a_row, const voxen_matrix *b,
                              int64_t b_row)
{
    float sum = 0;
    for (int axis = 0; axis < a->cols; axis++) {
        const float gap =
            (float)voxen_ref_get(a, a_row, axis) - (float)voxen_ref_get(b, b_row, axis);
        sum += gap * gap;
    }
    return sum;
}

/* An insertion sort, in which a later point passes only farther ones. */
static void answer(const voxen_search_job *job, int64_t query, const int32_t *starts)
{
    int32_t *rows = (int32_t *)job->rows.data + query * job->rows.stride;
    float *distances = (float *)job->distances.data + query * job->distances.stride;
    const int64_t size = job->rows.cols;
    for (int64_t place = 0; place < size; place++)
        rows[place] = VOXEN_NO_ROW, distances[place] = INFINITY;
    for (int32_t row = starts[0]; row < starts[1]; row++) {
        const float distance =
            distance_between(&job->points.points, row, &job->queries.points, query);
        for (int64_t place = size - 1; distance < job->limit && place >= 0; place--) {
            if (rows[place] != VOXEN_NO_ROW && (job->takes_first || distances[place] <= distance))
                break;
            if (place + 1 < size)
                rows[place + 1] = rows[place], distances[place + 1] = distances[place];
            rows[place] = row, distances[place] = distance;
        }
    }
}

voxen_status voxen_ref_find_neighbours(voxen_context *ctx, const voxen_search_job *job)
{
    (void)ctx;
    const int32_t *starts = job->queries.starts.data;
    for (int64_t item = 0; item < job->queries.starts.rows - 1; item++)
        for (int64_t query = starts[item]; query < starts[item + 1]; query++)
            answer(job, query, (const int32_t *)job->points.starts.data + item);
    return VOXEN_OK;
}

voxen_status voxen_ref_sample_farthest(voxen_context *ctx, const voxen_sampling_job *job)
{
    const voxen_matrix *points = &job->points.points;
    const int32_t *starts = job->points.starts.data;
    float *distances = voxen_scratch(ctx, (size_t)points->rows * sizeof *distances, "distances");
    if (!distances)
        return VOXEN_ERR_MEMORY;
    for (int64_t row = 0; row < points->rows; row++)
        distances[row] = distance_between(points, row, points, row) == 0 ? INFINITY : 0;
    for (int64_t item = 0; item < job->points.starts.rows - 1; item++) {
        int32_t next = starts[item];
        for (int32_t sample = job->sample_starts[item]; sample < job->sample_starts[item + 1];
             sample++) {
            const int32_t taken = job->rows[sample] = next;
            next = starts[item];
            for (int32_t row = starts[item]; row < starts[item + 1]; row++) {
                distances[row] =
                    fminf(distances[row], distance_between(points, row, points, taken));
                next = distances[row] > distances[next] ? row : next;
            }
        }
    }
    return VOXEN_OK;
}
