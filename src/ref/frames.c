/* A sensor's points, on the way into a network and out of it. */
#include "ref/ref.h"

enum { AXES = VOXEN_FRAME_AXES, COLUMNS = 1 + AXES };

static double field_of(const voxen_frame_job *job, int64_t point, const voxen_frame_channel *field)
{
    static const int sizes[] = {1, 1, 2, 2, 4, 4, 4, 8, 8, 8};
    const voxen_field_type type = field->type;
    union {
        uint64_t bits;
        int64_t whole;
        float single;
        double real;
    } value = {0};
    memcpy(&value, job->data + point * job->point_step + field->at, (size_t)sizes[type]);
    if (type == VOXEN_FIELD_F32 || type == VOXEN_FIELD_F64)
        return type == VOXEN_FIELD_F32 ? value.single : value.real;
    if (type == VOXEN_FIELD_I64)
        return (double)value.whole;
    const double span = ldexp(1, 8 * sizes[type]), number = (double)value.bits;
    const bool is_signed =
        type == VOXEN_FIELD_I8 || type == VOXEN_FIELD_I16 || type == VOXEN_FIELD_I32;
    return is_signed && number >= span / 2 ? number - span : number;
}

/* Writes its voxel and its terms, whether it is usable or not. */
static bool read_point(const voxen_frame_job *job, int64_t point)
{
    double at[AXES];
    bool is_usable = true;
    for (int axis = 0; axis < AXES; axis++) {
        at[axis] = field_of(job, point, &job->axes[axis]) * job->axes[axis].scale;
        const double voxel = floor(at[axis] / job->voxel_size);
        is_usable &= fabs(voxel) <= VOXEN_FARTHEST_VOXEL;
        job->sites[point * COLUMNS + 1 + axis] = is_usable ? (int32_t)voxel : 0;
    }
    for (int32_t i = 0; i < job->feature_count; i++) {
        const voxen_frame_channel *feature = &job->features[i];
        const double sources[] = {[VOXEN_FEATURE_FIELD] = field_of(job, point, feature),
                                  [VOXEN_FEATURE_ONE] = 1,
                                  [VOXEN_FEATURE_X] = at[0],
                                  [VOXEN_FEATURE_Y] = at[1],
                                  [VOXEN_FEATURE_Z] = at[2],
                                  [VOXEN_FEATURE_RANGE] = hypot(at[0], at[1])};
        const float value = (float)((sources[feature->source] - feature->offset) * feature->scale);
        is_usable &= fabsf(value) <= job->largest;
        voxen_ref_set(&job->terms, point, i, value);
        voxen_ref_set(&job->terms, point, job->feature_count + i, 1);
    }
    return is_usable;
}

voxen_status voxen_ref_read_frame(voxen_context *ctx, const voxen_frame_job *job)
{
    (void)ctx;
    int32_t host[COLUMNS] = {0};
    for (int64_t point = job->points - 1; point >= 0; point--)
        if (read_point(job, point))
            memcpy(host + 1, job->sites + point * COLUMNS + 1, AXES * sizeof *host);
    for (int64_t point = 0; point < job->points; point++) {
        job->sites[point * COLUMNS] = 0;
        if (read_point(job, point))
            continue;
        memcpy(job->sites + point * COLUMNS, host, sizeof host);
        for (int64_t col = 0; col < job->terms.cols; col++)
            voxen_ref_set(&job->terms, point, col, 0);
    }
    for (int col = 1; job->from_lowest && col < COLUMNS; col++) {
        int32_t lowest = INT32_MAX;
        for (int64_t i = col; i < job->points * COLUMNS; i += COLUMNS)
            lowest = job->sites[i] < lowest ? job->sites[i] : lowest;
        for (int64_t i = col; i < job->points * COLUMNS; i += COLUMNS)
            job->sites[i] -= lowest;
    }
    return VOXEN_OK;
}

voxen_status voxen_ref_label_points(voxen_context *ctx, const voxen_label_job *job)
{
    (void)ctx;
    const voxen_matrix *scores = &job->voxel_scores;
    for (int64_t point = 0; point < job->points; point++) {
        double largest = -INFINITY, sum = 0;
        for (int32_t col = (int32_t)scores->cols - 1; col >= 0; col--) {
            if (voxen_ref_get(scores, job->voxels[point], col) >= largest) {
                largest = voxen_ref_get(scores, job->voxels[point], col);
                job->classes[point] = col;
            }
        }
        for (int64_t col = 0; col < scores->cols; col++)
            sum += exp(voxen_ref_get(scores, job->voxels[point], col) - largest);
        const bool is_skipped = isnan(sum) || voxen_ref_get(&job->is_usable, point, 0) == 0;
        if (is_skipped)
            job->classes[point] = -1;
        job->confidences[point] = is_skipped ? 0 : (float)(1 / sum);
        for (int64_t col = 0; col < job->scores.cols; col++)
            voxen_ref_set(&job->scores, point, col,
                          is_skipped ? 0 : voxen_ref_get(scores, job->voxels[point], col));
    }
    return VOXEN_OK;
}
