/* The jobs on a sensor's points, and one point's work for the CPU and the CUDA back end alike. */
#ifndef VOXEN_CORE_FRAMES_H
#define VOXEN_CORE_FRAMES_H

#include <math.h>
#include <string.h>

#include "core/ledger.h"
#include "core/portable.h"
#include "core/random.h"
#include "voxen/frame.h"

enum { VOXEN_FRAME_AXES = 3, VOXEN_MAX_FRAME_FEATURES = 32, VOXEN_FARTHEST_VOXEL = (1 << 30) - 1 };

/* A slot of a hash table over the cells of a plan view. All bits are set while it is empty. */
typedef struct voxen_ground_cell {
    unsigned long long key;
    unsigned long long lowest; /* See voxen_rank_of(). */
} voxen_ground_cell;

/* (source - offset) * scale. */
typedef struct voxen_frame_channel {
    voxen_feature_source source;
    voxen_field_type type; /* Of a field, which lies at byte `at` of a point. */
    int64_t at;
    double offset, scale;
    double cell_size;          /* Of a height, as are */
    voxen_ground_cell *ground; /* two empty slots for each point. */
} voxen_frame_channel;

/* A voxen_voxel_grid in the precision of its arithmetic. */
typedef struct voxen_frame_grid {
    float low[VOXEN_FRAME_AXES], size[VOXEN_FRAME_AXES], extent[VOXEN_FRAME_AXES];
} voxen_frame_grid;

/* A point is usable if it is among the first `*count`, its voxel is in the grid or, without one,
 * within VOXEN_FARTHEST_VOXEL of the origin, as are its cells of the ground, and no feature but a
 * height is NaN or larger in size than `largest`. Other points have no part in anything. */
typedef struct voxen_frame_job {
    const unsigned char *data;
    int64_t points, point_step;
    const int32_t *count; /* May be null. */
    voxen_frame_channel axes[VOXEN_FRAME_AXES], features[VOXEN_MAX_FRAME_FEATURES];
    int32_t feature_count;
    double voxel_size; /* 0 with a grid. */
    voxen_frame_grid grid;
    int32_t order[VOXEN_FRAME_AXES]; /* The axis of each coordinate of a site. */
    double largest;
    bool from_lowest, has_heights;

    /* [points][1 + VOXEN_FRAME_AXES]. The batch index is 0, or else VOXEN_PADDING_BATCH. */
    int32_t *sites;
    float *values; /* [points][feature_count]. Written for usable points alone. */
} voxen_frame_job;

/* means[v] = the mean of the values of voxel v's first `most_points` points, or 0 without any. Sums
 * are in double, and their order follows from the voxel's own points alone. */
typedef struct voxen_average_job {
    voxen_matrix means;
    const float *values; /* With the columns of `means`. */
    const int32_t *starts, *members;
    int32_t most_points;
} voxen_average_job;

/* A point gets its voxel's scores, the first largest one's column, and that one's softmax. If its
 * voxel is not from 0 up to `*voxel_count`, or the softmax is no number, it gets zeros and the
 * class -1. */
typedef struct voxen_label_job {
    int64_t points;
    const int32_t *voxels, *voxel_count;
    voxen_matrix voxel_scores; /* May have no rows. */
    int32_t *classes;
    float *confidences;
    voxen_matrix scores; /* Of any floating-point type. May have no columns. */
} voxen_label_job;

/* Writes each row of features to its cell of `dense`, which has any floating-point type and a row
 * for each batch item. A row outside sets `*fault`, unless it is padding, as does a value that is
 * NaN or larger in size than `largest`. */
typedef struct voxen_dense_job {
    voxen_matrix dense, features;
    const int32_t *coords;
    int32_t dims, shape[VOXEN_MAX_DIMS];
    int64_t cell_stride, channel_stride;
    double largest;
    bool is_padded;
    voxen_fault *fault;
} voxen_dense_job;

/* The element of a row's first channel, or -1. */
VOXEN_PORTABLE int64_t voxen_dense_place(const voxen_dense_job *job, int64_t row)
{
    const int32_t *coord = job->coords + row * (1 + job->dims);
    bool is_inside = coord[0] >= 0 && coord[0] < job->dense.rows;
    int64_t cell = 0;
    for (int axis = 0; is_inside && axis < job->dims; axis++) {
        is_inside = coord[1 + axis] >= 0 && coord[1 + axis] < job->shape[axis];
        cell = cell * job->shape[axis] + coord[1 + axis];
    }
    return is_inside ? coord[0] * job->dense.stride + cell * job->cell_stride : -1;
}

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

/* Ranks are in the order of the numbers. */
VOXEN_PORTABLE unsigned long long voxen_rank_of(double number)
{
    unsigned long long bits;
    memcpy(&bits, &number, sizeof bits);
    return bits >> 63 ? ~bits : bits | 1ULL << 63;
}

VOXEN_PORTABLE double voxen_number_of(unsigned long long rank)
{
    const unsigned long long bits = rank >> 63 ? rank ^ 1ULL << 63 : ~rank;
    double number;
    memcpy(&number, &bits, sizeof number);
    return number;
}

/* Of the cell that is `dx` and `dy` away from a usable point's. Its top bit is never set. */
VOXEN_PORTABLE unsigned long long voxen_ground_key(const voxen_frame_channel *height,
                                                   const voxen_frame_point *point, int dx, int dy)
{
    const double x = floor(point->position[0] / height->cell_size) + dx + VOXEN_FARTHEST_VOXEL + 1;
    const double y = floor(point->position[1] / height->cell_size) + dy + VOXEN_FARTHEST_VOXEL + 1;
    return (unsigned long long)x * ((1ULL << 31) + 1) + (unsigned long long)y;
}

/* The slot at that step of the search for a key. */
VOXEN_PORTABLE voxen_ground_cell *voxen_ground_slot(const voxen_frame_job *job,
                                                    const voxen_frame_channel *height,
                                                    unsigned long long key, uint32_t step)
{
    return &height->ground[((uint32_t)(voxen_random_at(0, key) >> 33) + step) %
                           (uint32_t)(2 * job->points)];
}

/* The slot with the key, or the empty one that ends the search. */
VOXEN_PORTABLE voxen_ground_cell *voxen_find_ground(const voxen_frame_job *job,
                                                    const voxen_frame_channel *height,
                                                    unsigned long long key)
{
    for (uint32_t step = 0;; step++) {
        voxen_ground_cell *cell = voxen_ground_slot(job, height, key, step);
        if (cell->key == key || cell->key == ~0ULL)
            return cell;
    }
}

VOXEN_PORTABLE double voxen_point_height(const voxen_frame_job *job,
                                         const voxen_frame_channel *height,
                                         const voxen_frame_point *point)
{
    unsigned long long lowest = ~0ULL;
    for (int near = 0; near < 9; near++) {
        const voxen_ground_cell *cell = voxen_find_ground(
            job, height, voxen_ground_key(height, point, near % 3 - 1, near / 3 - 1));
        lowest = cell->lowest < lowest ? cell->lowest : lowest;
    }
    return log1p((point->position[2] - voxen_number_of(lowest)) / job->voxel_size);
}

VOXEN_PORTABLE float voxen_point_feature(const voxen_frame_job *job,
                                         const voxen_frame_channel *channel,
                                         const voxen_frame_point *point)
{
    const double x = point->position[0], y = point->position[1];
    const voxen_feature_source source = channel->source;
    const double value = source == VOXEN_FEATURE_FIELD
                             ? voxen_read_field(point->record + channel->at, channel->type)
                         : source == VOXEN_FEATURE_X      ? x
                         : source == VOXEN_FEATURE_Y      ? y
                         : source == VOXEN_FEATURE_Z      ? point->position[2]
                         : source == VOXEN_FEATURE_RANGE  ? sqrt(fma(x, x, y * y))
                         : source == VOXEN_FEATURE_HEIGHT ? voxen_point_height(job, channel, point)
                                                          : 1;
    return (float)((value - channel->offset) * channel->scale);
}

VOXEN_PORTABLE bool voxen_is_near(double position, double size)
{
    return fabs(floor(position / size)) <= VOXEN_FARTHEST_VOXEL;
}

VOXEN_PORTABLE bool voxen_find_voxel(voxen_frame_point *point, const voxen_frame_job *job, int axis)
{
    const double position = point->position[axis];
    if (job->voxel_size > 0) {
        const bool is_near = voxen_is_near(position, job->voxel_size);
        point->voxel[axis] = is_near ? (int32_t)floor(position / job->voxel_size) : 0;
        return is_near;
    }
    const float voxel = floorf(((float)position - job->grid.low[axis]) / job->grid.size[axis]);
    const bool is_inside = voxel >= 0 && voxel < job->grid.extent[axis];
    point->voxel[axis] = is_inside ? (int32_t)voxel : 0;
    return is_inside;
}

/* Returns whether it is usable. */
VOXEN_PORTABLE bool voxen_read_point(voxen_frame_point *point, const voxen_frame_job *job,
                                     int64_t index)
{
    if (job->count && index >= *job->count)
        return false;
    point->record = job->data + index * job->point_step;
    for (int axis = 0; axis < VOXEN_FRAME_AXES; axis++) {
        const voxen_frame_channel *field = &job->axes[axis];
        point->position[axis] =
            voxen_read_field(point->record + field->at, field->type) * field->scale;
        if (!voxen_find_voxel(point, job, axis))
            return false;
    }
    for (int32_t i = 0; i < job->feature_count; i++) {
        const voxen_frame_channel *feature = &job->features[i];
        if (feature->source == VOXEN_FEATURE_HEIGHT
                ? !voxen_is_near(point->position[0], feature->cell_size) ||
                      !voxen_is_near(point->position[1], feature->cell_size)
                : !(fabsf(voxen_point_feature(job, feature, point)) <= job->largest))
            return false;
    }
    return true;
}

/* Once the ground and, if the job counts from it, the `lowest` voxel are known. */
VOXEN_PORTABLE void voxen_write_point(const voxen_frame_job *job, const int32_t *lowest,
                                      int64_t index)
{
    voxen_frame_point point;
    const bool is_usable = voxen_read_point(&point, job, index);
    for (int32_t i = 0; is_usable && i < job->feature_count; i++)
        job->values[index * job->feature_count + i] =
            voxen_point_feature(job, &job->features[i], &point);
    int32_t *site = job->sites + index * (1 + VOXEN_FRAME_AXES);
    site[0] = is_usable ? 0 : VOXEN_PADDING_BATCH;
    for (int i = 0; i < VOXEN_FRAME_AXES; i++) {
        const int axis = job->order[i];
        site[1 + i] = is_usable ? point.voxel[axis] - (job->from_lowest ? lowest[axis] : 0) : 0;
    }
}

#endif
