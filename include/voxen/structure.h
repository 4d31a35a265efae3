/* New maps from old ones and from dense grids, each with the point map that carries features there.
 *
 * These calls wait for the stream. The caller releases what it receives; a point map that is not
 * wanted may be null.
 */
#ifndef VOXEN_STRUCTURE_H
#define VOXEN_STRUCTURE_H

#include "voxen/point_map.h"

/** Keeps, in order, the rows whose `mask` is 1. The mask is i32 [rows, 1] and holds 0 or 1. The new
 * map has a generated id. Its rows are the points, and the old ones the voxels: voxen_slice()
 * prunes features. */
VOXEN_API voxen_status voxen_map_prune(voxen_context *ctx, voxen_map **pruned,
                                       voxen_point_map **point_map, voxen_map *map,
                                       const voxen_matrix *mask);

/** Makes the union of maps of one manager: the first one's rows, then the new rows of each later
 * one. It has a generated id and the smallest tensor stride on each axis.
 *
 * In point_maps[i], the union's rows are the points and those of maps[i] the voxels. So
 * voxen_slice() moves the first operand to the union, and voxen_broadcast() applies each other one.
 *
 * Each point map is as long as the union. To add many operands, ask for none: locate all their
 * coordinates in the union at once, and sum by voxen_quantize().
 */
VOXEN_API voxen_status voxen_map_union(voxen_context *ctx, voxen_map **united,
                                       voxen_point_map **point_maps, voxen_map *const *maps,
                                       int32_t count);

/** Gives the origin map of `points`, which are as voxen_map_insert() takes them, or a map's
 * coordinates: one row (b, 0, ..., 0) per batch index that occurs, in ascending order, with a
 * tensor stride of 0. Equal sets of batch indices share one map. The manager's first has the empty
 * id.
 *
 * The batch items are the voxels: voxen_quantize() is global pooling, voxen_broadcast() and
 * voxen_slice() broadcast, and voxen_point_map_members() lists the rows of each item.
 */
VOXEN_API voxen_status voxen_map_batches(voxen_context *ctx, voxen_manager *manager,
                                         voxen_map **origin, voxen_point_map **point_map,
                                         const voxen_matrix *points);

/** A dense grid. As a matrix it has one row per cell, by batch index and then with the last axis
 * varying fastest, and the channels as its columns. It has at most VOXEN_MAX_ROWS cells. */
typedef struct voxen_grid {
    size_t struct_size;
    int32_t batches;
    int32_t size[VOXEN_MAX_DIMS];   /**< In cells; 0 makes an empty grid. */
    int32_t origin[VOXEN_MAX_DIMS]; /**< The coordinate of the first cell. */
    int32_t step[VOXEN_MAX_DIMS];   /**< From cell to cell. Default 1. */
} voxen_grid;

/** Links each row of `map`, as a point, to the cell floor((x - origin) / step), as a voxel: a sum
 * by voxen_quantize() makes the dense matrix. A row outside the grid fails with VOXEN_ERR_RANGE. */
VOXEN_API voxen_status voxen_point_map_to_grid(voxen_context *ctx, voxen_point_map **point_map,
                                               voxen_map *map, const voxen_grid *grid);

/** Makes a map of the cells in which `dense` has a non-zero channel, or of all if it is null. The
 * tensor stride is the step, and the id is empty unless that key is taken. The map's rows are the
 * points and the cells the voxels: voxen_slice() takes their features from the dense matrix. */
VOXEN_API voxen_status voxen_map_from_grid(voxen_context *ctx, voxen_manager *manager,
                                           voxen_map **map, voxen_point_map **point_map,
                                           const voxen_grid *grid, const voxen_matrix *dense);

#endif
