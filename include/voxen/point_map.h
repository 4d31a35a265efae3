/* Point maps: links between the rows of two matrices, "points" and "voxels".
 *
 * A point map is a sparse [voxels, points] matrix. Its entries are numbered, and may have weights.
 * voxen_map_insert(), the calls below and those of structure.h make one; quantize.h, broadcast.h
 * and norm.h move features along it. Calls that make one may wait for the stream.
 */
#ifndef VOXEN_POINT_MAP_H
#define VOXEN_POINT_MAP_H

#include "voxen/coords.h"

/** Which rows of a map a point is linked to. With t the map's tensor stride: */
typedef enum voxen_placement {
    VOXEN_PLACE_IN_CELL = 0, /**< The row at floor(x / t) * t. */
    VOXEN_PLACE_EXACTLY = 1, /**< The row at floor(x). */
    /** The 2^dims corners floor(x / t) * t + {0, t}, the last axis varying fastest, each with the
     * weight prod(1 - |x - corner| / t). Weights are not renormalised for absent corners. */
    VOXEN_PLACE_AT_CORNERS = 2,
} voxen_placement;

typedef struct voxen_locate_options {
    size_t struct_size;
    voxen_placement placement;
    double voxel_size[VOXEN_MAX_DIMS]; /**< Divides floating-point points first. Default 1. */
} voxen_locate_options;

/** Links `points`, as voxen_map_insert() takes them, to the rows of an existing map. A point whose
 * site is not in the map has no entry there. `options` may be null. */
VOXEN_API voxen_status voxen_point_map_locate(voxen_context *ctx, voxen_point_map **point_map,
                                              voxen_map *map, const voxen_matrix *points,
                                              const voxen_locate_options *options);

/** Makes any sparse matrix: entry e links voxel `voxels[e]` to point `points[e]`. Both are i32
 * [E, 1], and are copied, as are the floating-point `weights`, which may be null. Entries may
 * repeat. An index outside its count fails with VOXEN_ERR_RANGE. */
VOXEN_API voxen_status voxen_point_map_from_entries(voxen_context *ctx, voxen_point_map **point_map,
                                                    int64_t voxel_count, int64_t point_count,
                                                    const voxen_matrix *voxels,
                                                    const voxen_matrix *points,
                                                    const voxen_matrix *weights);

/** Builds the lists that operators would build on first use, so that those can be captured in a
 * CUDA graph or run from several threads. */
VOXEN_API voxen_status voxen_point_map_prepare(voxen_context *ctx, voxen_point_map *point_map);

/* The views below are read-only, and valid while the point map lives. Any may be null. */

/** `inverse`, i32, holds each entry's voxel or -1: [points, entries per point], or [E, 1] for a map
 * made from entries. `unique`, i32 [voxels, 1], holds each voxel's first entry and ascends; it has
 * no rows unless voxen_map_insert() made the point map. */
VOXEN_API voxen_status voxen_point_map_indices(voxen_context *ctx, voxen_point_map *point_map,
                                               voxen_matrix *unique, voxen_matrix *inverse);

/** f32 or f64, in the shape of `inverse`. No rows if there are no weights. */
VOXEN_API voxen_status voxen_point_map_weights(voxen_context *ctx, voxen_point_map *point_map,
                                               voxen_matrix *weights);

/** The entries of voxel v are members[starts[v]] to members[starts[v + 1] - 1], in ascending order.
 * Both are i32 columns. Where each point has one entry, these are the voxel's points. */
VOXEN_API voxen_status voxen_point_map_members(voxen_context *ctx, voxen_point_map *point_map,
                                               voxen_matrix *starts, voxen_matrix *members);

/** Null is ignored. */
VOXEN_API void voxen_point_map_release(voxen_point_map *point_map);

#endif
