/* The jobs on a sensor's points, and one point's work for the CPU and the CUDA back end alike. */
#ifndef VOXEN_CORE_FRAMES_H
#define VOXEN_CORE_FRAMES_H

#include <math.h>
#include <string.h>

#include "core/portable.h"
#include "voxen/frame.h"

enum { VOXEN_FRAME_AXES = 3, VOXEN_MAX_FRAME_FEATURES = 32, VOXEN_FARTHEST_VOXEL = (1 << 30) - 1 };

/* (source - offset) * scale. The source is no height, and a field lies at byte `at` of a point. */
typedef struct voxen_frame_channel {
    voxen_feature_source source;
    voxen_field_type type;
    int64_t at;
    double offset, scale;
} voxen_frame_channel;

/* A point is usable if its voxel is within VOXEN_FARTHEST_VOXEL of the origin, and no feature is
 * NaN or larger in size than `largest`. The others join the voxel of the first usable point, or
 * without one the origin, and add nothing to it. So no count has to reach the host. */
typedef struct voxen_frame_job {
    const unsigned char *data;
    int64_t points, point_step;
    voxen_frame_channel axes[VOXEN_FRAME_AXES], features[VOXEN_MAX_FRAME_FEATURES];
    int32_t feature_count;
    double voxel_size, largest;
    bool from_lowest;

    int32_t *sites; /* [points][1 + VOXEN_FRAME_AXES] */
    /* Wide, with twice the features' columns: those rounded to f32, and then as many ones. All are
     * zeros for a point that is not usable. */
    voxen_matrix terms;
} voxen_frame_job;

/* A point gets its voxel's scores, the first largest one's column, and that one's softmax. If it is
 * not usable, or the softmax is no number, it gets zeros and the class -1. */
typedef struct voxen_label_job {
    int64_t points;
    const int32_t *voxels;
    voxen_matrix is_usable; /* A wide column. */
    voxen_matrix voxel_scores;
    int32_t *classes;
    float *confidences;
    voxen_matrix scores; /* Of any floating-point type. May have no columns. */
} voxen_label_job;

/* Of the usable points, the least of each. */
typedef struct voxen_frame_summary {
    int32_t first, lowest[VOXEN_FRAME_AXES];
} voxen_frame_summary;

#define VOXEN_READ_AS(name, type)                                                                  \
    case name: {                                                                                   \
        type value;                                                                                \
        memcpy(&value, from, sizeof value);                                                        \
        return (double)value;                                                                      \
    }

VOXEN_PORTABLE double voxen_read_field(const unsigned char *from, voxen_field_type type)
{
    switch (type) {
        VOXEN_READ_AS(VOXEN_FIELD_I8, int8_t)
        VOXEN_READ_AS(VOXEN_FIELD_U8, uint8_t)
        VOXEN_READ_AS(VOXEN_FIELD_I16, int16_t)
        VOXEN_READ_AS(VOXEN_FIELD_U16, uint16_t)
        VOXEN_READ_AS(VOXEN_FIELD_I32, int32_t)
        VOXEN_READ_AS(VOXEN_FIELD_U32, uint32_t)
        VOXEN_READ_AS(VOXEN_FIELD_F32, float)
        VOXEN_READ_AS(VOXEN_FIELD_F64, double)
        VOXEN_READ_AS(VOXEN_FIELD_I64, int64_t)
        VOXEN_READ_AS(VOXEN_FIELD_U64, uint64_t)
    }
    return 0;
}

typedef struct voxen_frame_point {
    const unsigned char *record;
    double position[VOXEN_FRAME_AXES];
    int32_t voxel[VOXEN_FRAME_AXES];
} voxen_frame_point;

VOXEN_PORTABLE float voxen_point_feature(const voxen_frame_channel *channel,
                                         const voxen_frame_point *point)
{
    const double x = point->position[0], y = point->position[1];
    const double value = channel->source == VOXEN_FEATURE_FIELD
                             ? voxen_read_field(point->record + channel->at, channel->type)
                         : channel->source == VOXEN_FEATURE_X     ? x
                         : channel->source == VOXEN_FEATURE_Y     ? y
                         : channel->source == VOXEN_FEATURE_Z     ? point->position[2]
                         : channel->source == VOXEN_FEATURE_RANGE ? sqrt(fma(x, x, y * y))
                                                                  : 1;
    return (float)((value - channel->offset) * channel->scale);
}

/* Returns whether it is usable. */
VOXEN_PORTABLE bool voxen_read_point(voxen_frame_point *point, const voxen_frame_job *job,
                                     int64_t index)
{
    point->record = job->data + index * job->point_step;
    for (int axis = 0; axis < VOXEN_FRAME_AXES; axis++) {
        const voxen_frame_channel *field = &job->axes[axis];
        point->position[axis] =
            voxen_read_field(point->record + field->at, field->type) * field->scale;
        const double voxel = floor(point->position[axis] / job->voxel_size);
        if (!(fabs(voxel) <= VOXEN_FARTHEST_VOXEL))
            return false;
        point->voxel[axis] = (int32_t)voxel;
    }
    for (int32_t i = 0; i < job->feature_count; i++)
        if (!(fabsf(voxen_point_feature(&job->features[i], point)) <= job->largest))
            return false;
    return true;
}

VOXEN_PORTABLE void voxen_write_term(const voxen_matrix *terms, int64_t row, int32_t col,
                                     float value)
{
    if (terms->dtype == VOXEN_F64)
        ((double *)terms->data)[row * terms->stride + col] = value;
    else
        ((float *)terms->data)[row * terms->stride + col] = value;
}

VOXEN_PORTABLE void voxen_write_point(const voxen_frame_job *job,
                                      const voxen_frame_summary *summary, int64_t index)
{
    voxen_frame_point point;
    const bool is_usable = voxen_read_point(&point, job, index);
    for (int32_t i = 0; i < job->feature_count; i++) {
        voxen_write_term(&job->terms, index, i,
                         is_usable ? voxen_point_feature(&job->features[i], &point) : 0);
        voxen_write_term(&job->terms, index, job->feature_count + i, is_usable ? 1 : 0);
    }
    const bool has_voxel = is_usable || (summary->first < job->points &&
                                         voxen_read_point(&point, job, summary->first));
    int32_t *site = job->sites + index * (1 + VOXEN_FRAME_AXES);
    site[0] = 0;
    for (int axis = 0; axis < VOXEN_FRAME_AXES; axis++)
        site[1 + axis] =
            has_voxel ? point.voxel[axis] - (job->from_lowest ? summary->lowest[axis] : 0) : 0;
}

#endif
