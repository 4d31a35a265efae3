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

static double position_of(const voxen_frame_job *job, int64_t point, int axis)
{
    return field_of(job, point, &job->axes[axis]) * job->axes[axis].scale;
}

static double cell_of(const voxen_frame_job *job, int64_t point, int axis, double size)
{
    return floor(position_of(job, point, axis) / size);
}

/* NaN if it has none. */
static double voxel_of(const voxen_frame_job *job, int64_t point, int axis)
{
    if (job->voxel_size > 0) {
        const double voxel = cell_of(job, point, axis, job->voxel_size);
        return fabs(voxel) <= VOXEN_FARTHEST_VOXEL ? voxel : NAN;
    }
    const float above = (float)position_of(job, point, axis) - job->grid.low[axis];
    const double voxel = floorf(above / job->grid.size[axis]);
    return voxel >= 0 && voxel < job->grid.extent[axis] ? voxel : NAN;
}

static float scaled(const voxen_frame_channel *feature, double source)
{
    return (float)((source - feature->offset) * feature->scale);
}

/* Writes its site and its features but for the heights. */
static void read_point(const voxen_frame_job *job, int64_t point)
{
    int32_t *site = job->sites + point * COLUMNS;
    bool is_usable = !job->count || point < *job->count;
    for (int i = 0; is_usable && i < AXES; i++) {
        const double voxel = voxel_of(job, point, job->order[i]);
        is_usable = !isnan(voxel);
        site[1 + i] = is_usable ? (int32_t)voxel : 0;
    }
    for (int32_t i = 0; is_usable && i < job->feature_count; i++) {
        const voxen_frame_channel *feature = &job->features[i];
        if (feature->source == VOXEN_FEATURE_HEIGHT) {
            for (int axis = 0; axis < 2; axis++)
                is_usable &=
                    fabs(cell_of(job, point, axis, feature->cell_size)) <= VOXEN_FARTHEST_VOXEL;
            continue;
        }
        const double x = position_of(job, point, 0), y = position_of(job, point, 1);
        const double sources[] = {[VOXEN_FEATURE_FIELD] = field_of(job, point, feature),
                                  [VOXEN_FEATURE_ONE] = 1,
                                  [VOXEN_FEATURE_X] = x,
                                  [VOXEN_FEATURE_Y] = y,
                                  [VOXEN_FEATURE_Z] = position_of(job, point, 2),
                                  [VOXEN_FEATURE_RANGE] = hypot(x, y)};
        float *value = &job->values[point * job->feature_count + i];
        *value = scaled(feature, sources[feature->source]);
        is_usable = fabsf(*value) <= job->largest;
    }
    if (!is_usable)
        memset(site, 0, COLUMNS * sizeof *site);
    site[0] = is_usable ? 0 : VOXEN_PADDING_BATCH;
}

static bool is_used(const voxen_frame_job *job, int64_t point)
{
    return job->sites[point * COLUMNS] == 0;
}

static double height_of(const voxen_frame_job *job, int64_t point, double cell_size)
{
    double ground = INFINITY;
    for (int64_t other = 0; other < job->points; other++) {
        bool is_near = is_used(job, other);
        for (int axis = 0; is_near && axis < 2; axis++)
            is_near = fabs(cell_of(job, other, axis, cell_size) -
                           cell_of(job, point, axis, cell_size)) <= 1;
        ground = is_near ? fmin(ground, position_of(job, other, 2)) : ground;
    }
    return log1p((position_of(job, point, 2) - ground) / job->voxel_size);
}

voxen_status voxen_ref_read_frame(voxen_context *ctx, const voxen_frame_job *job)
{
    (void)ctx;
    for (int64_t point = 0; point < job->points; point++)
        read_point(job, point);
    for (int32_t i = 0; i < job->feature_count; i++) {
        const voxen_frame_channel *feature = &job->features[i];
        for (int64_t point = 0; point < job->points; point++)
            if (feature->source == VOXEN_FEATURE_HEIGHT && is_used(job, point))
                job->values[point * job->feature_count + i] =
                    scaled(feature, height_of(job, point, feature->cell_size));
    }
    for (int col = 1; job->from_lowest && col < COLUMNS; col++) {
        int32_t lowest = INT32_MAX;
        for (int64_t point = 0; point < job->points; point++)
            if (is_used(job, point) && job->sites[point * COLUMNS + col] < lowest)
                lowest = job->sites[point * COLUMNS + col];
        for (int64_t point = 0; point < job->points; point++)
            job->sites[point * COLUMNS + col] -= is_used(job, point) ? lowest : 0;
    }
    return VOXEN_OK;
}

voxen_status voxen_ref_average_points(voxen_context *ctx, const voxen_average_job *job)
{
    (void)ctx;
    for (int64_t voxel = 0; voxel < job->means.rows; voxel++) {
        for (int64_t col = 0; col < job->means.cols; col++) {
            double sum = 0;
            int32_t count = 0;
            for (int32_t at = job->starts[voxel];
                 at < job->starts[voxel + 1] && count < job->most_points; at++, count++)
                sum += job->values[job->members[at] * job->means.cols + col];
            voxen_ref_set(&job->means, voxel, col, count ? sum / count : 0);
        }
    }
    return VOXEN_OK;
}

voxen_status voxen_ref_label_points(voxen_context *ctx, const voxen_label_job *job)
{
    (void)ctx;
    const voxen_matrix *scores = &job->voxel_scores;
    for (int64_t point = 0; point < job->points; point++) {
        const bool has_voxel = job->voxels[point] >= 0 && job->voxels[point] < *job->voxel_count;
        double largest = -INFINITY, sum = 0;
        for (int32_t col = (int32_t)scores->cols - 1; has_voxel && col >= 0; col--) {
            if (voxen_ref_get(scores, job->voxels[point], col) >= largest) {
                largest = voxen_ref_get(scores, job->voxels[point], col);
                job->classes[point] = col;
            }
        }
        for (int64_t col = 0; has_voxel && col < scores->cols; col++)
            sum += exp(voxen_ref_get(scores, job->voxels[point], col) - largest);
        const bool is_skipped = isnan(sum) || !has_voxel;
        if (is_skipped)
            job->classes[point] = -1;
        job->confidences[point] = is_skipped ? 0 : (float)(1 / sum);
        for (int64_t col = 0; col < job->scores.cols; col++)
            voxen_ref_set(&job->scores, point, col,
                          is_skipped ? 0 : voxen_ref_get(scores, job->voxels[point], col));
    }
    return VOXEN_OK;
}

voxen_status voxen_ref_write_dense(voxen_context *ctx, const voxen_dense_job *job)
{
    (void)ctx;
    for (int64_t row = 0; row < job->features.rows; row++) {
        const int32_t *coord = job->coords + row * (1 + job->dims);
        bool is_outside = (uint32_t)coord[0] >= job->dense.rows;
        for (int axis = 0; axis < job->dims; axis++)
            is_outside |= (uint32_t)coord[1 + axis] >= (uint32_t)job->shape[axis];
        if (is_outside) {
            job->fault->kind = VOXEN_FAULT_DENSE;
            continue;
        }
        int64_t first = 0, step = job->cell_stride;
        for (int axis = job->dims - 1; axis >= 0; step *= job->shape[axis--])
            first += coord[1 + axis] * step;
        for (int64_t col = 0; col < job->features.cols; col++) {
            const double value = voxen_ref_get(&job->features, row, col);
            if (isnan(value) || fabs(value) > job->largest)
                job->fault->kind = VOXEN_FAULT_NOT_FINITE;
            voxen_ref_set(&job->dense, coord[0], first + col * job->channel_stride, value);
        }
    }
    return VOXEN_OK;
}
