/* A model's preprocessing, made ready for one cloud and then applied point by point. */
#ifndef VOXEN_IO_PREPROCESS_H
#define VOXEN_IO_PREPROCESS_H

#include "cloud.h"

/* Starts zeroed. */
typedef struct io_preprocessor {
    const voxen_cloud *cloud;
    voxen_model_info model;
    struct io_channel *channels;
} io_preprocessor;

/* The caller closes it, even after a failure. `net` may be null. */
voxen_status voxen_io_preprocessor_open(io_preprocessor *self, const voxen_cloud *cloud,
                                        const voxen_model_info *info, const voxen_net *net,
                                        voxen_error *error);
void voxen_io_preprocessor_close(io_preprocessor *self);

/* Returns false if the position or a feature is not finite. */
bool voxen_io_point_features(const io_preprocessor *self, float *features, int64_t point);

static inline double io_in_voxels(const io_preprocessor *self, int64_t point, int axis)
{
    return self->cloud->positions[point * IO_AXES + axis] / self->model.voxel_size;
}

/* Its index along an axis, as a double since survey coordinates may be beyond int32. */
static inline double io_voxel_of(const io_preprocessor *self, int64_t point, int axis)
{
    return __builtin_floor(io_in_voxels(self, point, axis));
}

/* Writes the voxel relative to `origin`, which is in voxels too. */
voxen_status voxen_io_point_coordinates(const io_preprocessor *self, int32_t coordinates[IO_AXES],
                                        int64_t point, const double origin[IO_AXES],
                                        voxen_error *error);

/* Mixes whole numbers into a hash. */
uint64_t voxen_io_hash_cell(const double *cell, int axes);

/* ground.c: the lowest point around each cell of a plan view */

typedef struct io_ground io_ground;

/* Returns null if memory ran out. */
io_ground *voxen_io_ground_create(const voxen_cloud *cloud, double cell_size);
void voxen_io_ground_destroy(io_ground *ground);

/* For a finite position of that cloud. */
double voxen_io_ground_below(const io_ground *ground, const double position[IO_AXES]);

#endif
