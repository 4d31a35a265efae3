/* The coordinate manager and its coordinate maps.
 *
 * A coordinate is (batch, x1, ..., xD) in int32. A map is an immutable list of distinct
 * coordinates, stored under the key (tensor stride, id). Row order is the same on every back end.
 *
 * A map with an empty or caller-given id lives as long as its manager. A map with a generated id
 * dies with its last reference, and its kernel maps with it. Every handle keeps the manager alive.
 *
 * Any context of the same back end and device may use a manager, but only one thread at a time may
 * make it build something. Handles can be retained and released from any thread.
 */
#ifndef VOXEN_COORDS_H
#define VOXEN_COORDS_H

#include "voxen/context.h"

typedef struct voxen_manager voxen_manager;
typedef struct voxen_map voxen_map;

/** Says which row of a map each inserted point went to. See also quantize.h. */
typedef struct voxen_point_map voxen_point_map;

/** Creates a manager for coordinates with `dims` spatial axes, 1 to VOXEN_MAX_DIMS. */
VOXEN_API voxen_status voxen_manager_create(voxen_context *ctx, voxen_manager **manager,
                                            int32_t dims);

/** Drops the caller's reference. Null is ignored, as by every release function. */
VOXEN_API void voxen_manager_release(voxen_manager *manager);

/** Finds the map with this key and returns a new reference, or fails with VOXEN_ERR_NOT_FOUND.
 * A null `id` is the empty one. */
VOXEN_API voxen_status voxen_manager_find(voxen_context *ctx, voxen_manager *manager,
                                          voxen_map **map, const int32_t *tensor_stride,
                                          const char *id);

typedef struct voxen_insert_options {
    size_t struct_size;
    int32_t tensor_stride[VOXEN_MAX_DIMS]; /**< Default 1. Coordinates need not be multiples. */
    double voxel_size[VOXEN_MAX_DIMS];     /**< For floating-point points. Default 1. */
    bool snap;      /**< Move each coordinate down to a multiple of the tensor stride. */
    const char *id; /**< Default empty. If the key is taken, the map gets a generated id. */
    bool corners;   /**< Insert each point's corners, for splatting: see voxen_placement. */
} voxen_insert_options;

/** Makes a new map from `points`, which is [N, 1 + dims]. Rows follow first occurrence.
 *
 * i32 points are taken as they are. f32 and f64 points become floor(x / voxel_size), computed in
 * their own precision, with the batch column rounded to nearest; the call then waits for the
 * stream, and fails with VOXEN_ERR_RANGE if a value is not finite or is beyond int32.
 * `point_map` and `options` may be null. The caller releases what it receives.
 */
VOXEN_API voxen_status voxen_map_insert(voxen_context *ctx, voxen_manager *manager, voxen_map **map,
                                        voxen_point_map **point_map, const voxen_matrix *points,
                                        const voxen_insert_options *options);

/** Returns a reference to the map with the id of `map` and `stride` times its tensor stride.
 *
 * An existing map is used as it is. A new one holds the distinct floor(x / t) * t for the new
 * tensor stride t, in order of first occurrence.
 */
VOXEN_API voxen_status voxen_map_stride(voxen_context *ctx, voxen_map **strided, voxen_map *map,
                                        const int32_t *stride);

/** Builds in one go what `levels` successive voxen_map_stride() calls would, so that all their row
 * counts arrive in one read-back. `strides` is [levels][dims]. The new maps cannot be found until
 * voxen_map_stride() or a layer asks for them, so this never changes a result. */
VOXEN_API voxen_status voxen_map_stride_ahead(voxen_context *ctx, voxen_map *map,
                                              const int32_t *strides, int32_t levels);

/** Adds a reference and returns `map`. */
VOXEN_API voxen_map *voxen_map_retain(voxen_map *map);
VOXEN_API void voxen_map_release(voxen_map *map);

/** The number of spatial axes. */
VOXEN_API int32_t voxen_map_dims(const voxen_map *map);

/** One value per spatial axis, valid while the map lives. */
VOXEN_API const int32_t *voxen_map_tensor_stride(const voxen_map *map);

/** Valid while the map lives. Generated ids start with '#', which callers' ids may not. */
VOXEN_API const char *voxen_map_id(const voxen_map *map);

/** The number of rows. It is counted on the device: the first call waits for the stream and
 * fetches every count of the manager that is still outstanding. */
VOXEN_API voxen_status voxen_map_rows(voxen_context *ctx, voxen_map *map, int64_t *rows);

/** A read-only i32 [rows, 1 + dims] view of the coordinates, valid while the map lives. */
VOXEN_API voxen_status voxen_map_coordinates(voxen_context *ctx, voxen_map *map,
                                             voxen_matrix *coordinates);

/** Writes to `rows`, i32 [Q, 1], the row of each coordinate of `query`, i32 [Q, 1 + dims], or -1.
 * The query may repeat coordinates. */
VOXEN_API voxen_status voxen_map_find(voxen_context *ctx, voxen_map *map, const voxen_matrix *rows,
                                      const voxen_matrix *query);

#endif
