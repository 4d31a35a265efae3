/* A model's preprocessing, made ready for one cloud and then applied point by point. */
#ifndef VOXEN_IO_PREDICT_PREPROCESS_H
#define VOXEN_IO_PREDICT_PREPROCESS_H

#include "cells.h"

/* Starts zeroed. */
typedef struct io_preprocessor {
    const voxen_cloud *cloud;
    voxen_model_info model;
    double factors[IO_AXES];     /* Into the model's unit. */
    uint8_t *verdicts;           /* Null if there is no network and nothing is measured. */
    double first_voxel[IO_AXES]; /* Zeros, unless the model counts from the lowest. */
    struct io_channel *channels;
} io_preprocessor;

/* The caller closes it, even after a failure. `net` may be null. */
voxen_status voxen_io_preprocessor_open(io_preprocessor *self, const voxen_cloud *cloud,
                                        const voxen_model_info *info, const voxen_net *net,
                                        voxen_error *error);
void voxen_io_preprocessor_close(io_preprocessor *self);

/* Returns false if the position or a feature is not finite. */
bool voxen_io_point_features(const io_preprocessor *self, float *features, int64_t point);

bool voxen_io_measures_heights(const voxen_model_info *model);

/* In the model's unit. */
static inline double io_position(const io_preprocessor *self, int64_t point, int axis)
{
    return self->cloud->positions[point * IO_AXES + axis] * self->factors[axis];
}

static inline double io_in_voxels(const io_preprocessor *self, int64_t point, int axis)
{
    return io_position(self, point, axis) / self->model.voxel_size;
}

/* Its index along an axis, as a double since survey coordinates may be beyond int32. */
static inline double io_voxel_of(const io_preprocessor *self, int64_t point, int axis)
{
    return __builtin_floor(io_in_voxels(self, point, axis)) - self->first_voxel[axis];
}

/* Writes the voxel relative to `origin`, which is in voxels too. */
voxen_status voxen_io_point_coordinates(const io_preprocessor *self, int32_t coordinates[IO_AXES],
                                        int64_t point, const double origin[IO_AXES],
                                        voxen_error *error);

/* screen.c and outliers.c. Both need only the first three members of `source`. */

voxen_status voxen_io_screen(const io_preprocessor *source, uint8_t *verdicts, voxen_error *error);

/* Judges the points that are still in use. Returns false if memory ran out. */
bool voxen_io_mark_outliers(const io_preprocessor *source, uint8_t *verdicts);

/* ground.c: the lowest point in use around each cell of a plan view */

/* Returns false if memory ran out. */
bool voxen_io_find_ground(io_cells *ground, const io_preprocessor *source, double cell_size);

/* For a point with a finite position. It is 0 for one that is not in use and not above any. */
double voxen_io_height(const io_cells *ground, const io_preprocessor *source, double cell_size,
                       int64_t point);

#endif
