/* Points as a sensor gives them, and how they become a network's input. */
#ifndef VOXEN_FRAME_H
#define VOXEN_FRAME_H

#include "voxen/base.h"

/** The first eight are ROS's PointField types, less one. */
typedef enum voxen_field_type {
    VOXEN_FIELD_I8 = 0,
    VOXEN_FIELD_U8 = 1,
    VOXEN_FIELD_I16 = 2,
    VOXEN_FIELD_U16 = 3,
    VOXEN_FIELD_I32 = 4,
    VOXEN_FIELD_U32 = 5,
    VOXEN_FIELD_F32 = 6,
    VOXEN_FIELD_F64 = 7,
    VOXEN_FIELD_I64 = 8,
    VOXEN_FIELD_U64 = 9,
} voxen_field_type;

typedef struct voxen_frame_field {
    const char *name;
    size_t offset; /**< In bytes, within a point. It need not be aligned. */
    voxen_field_type type;
} voxen_frame_field;

/** Little-endian records, as in ROS's PointCloud2. The fields "x", "y" and "z" are in metres. */
typedef struct voxen_frame {
    size_t struct_size;
    const void *data;
    voxen_device device; /**< The host, or the context's. */
    int64_t points;
    size_t point_step; /**< Bytes from one point to the next. */
    int32_t field_count;
    const voxen_frame_field *fields;
} voxen_frame;

typedef enum voxen_feature_source {
    VOXEN_FEATURE_FIELD = 0, /**< The value of a field. */
    VOXEN_FEATURE_ONE = 1,   /**< The constant 1. */
    VOXEN_FEATURE_Z = 2,
    VOXEN_FEATURE_RANGE = 3, /**< The distance from the z axis. */
    /** ln(1 + h / voxel_size), where h is the height above the lowest point in the 3 x 3 cells of a
     * plan view around the point. */
    VOXEN_FEATURE_HEIGHT = 4,
    VOXEN_FEATURE_X = 5,
    VOXEN_FEATURE_Y = 6,
} voxen_feature_source;

/** One input channel: (source - offset) * scale. */
typedef struct voxen_feature {
    voxen_feature_source source;
    const char *field; /**< For VOXEN_FEATURE_FIELD; see voxen_cloud_find_field(). */
    double offset;
    double scale;
    double cell_size; /**< For VOXEN_FEATURE_HEIGHT. */
} voxen_feature;

/** A detector's voxels, as spconv's PointToVoxel and a mean make them. The arrays are for x, y and
 * z.
 *
 * In f32, a point's voxel is floor((position - low) / size), and an axis has round((high - low) /
 * size) of them. Points outside are skipped.
 */
typedef struct voxen_voxel_grid {
    double size[3], low[3], high[3];
    int32_t axes[3];    /**< The network's, with 0 for x: {2, 1, 0} is the usual z, y, x. */
    int32_t max_points; /**< Only a voxel's first so many are averaged. 0: all. */
    int32_t max_voxels; /**< The points of voxels that appear after so many are skipped. 0: none. */
} voxen_voxel_grid;

/** See voxen_model_info, whose members these are. */
typedef struct voxen_preprocessing {
    size_t struct_size;
    double voxel_size;
    int32_t feature_count;
    const voxen_feature *features;
    bool from_lowest;
    double unit; /**< In metres. Default 1. */
    const voxen_voxel_grid *grid;
} voxen_preprocessing;

#endif
