/* Searches among points in space: nearest neighbours, and farthest-point sampling.
 *
 * Distances are squared, and summed in f32 in a fixed way, so all back ends give the same result.
 * Of equally distant points, the first wins. Each call waits for the stream to check the starts.
 */
#ifndef VOXEN_SEARCH_H
#define VOXEN_SEARCH_H

#include "voxen/context.h"

/** Points whose batch items follow each other. */
typedef struct voxen_point_batch {
    voxen_matrix points; /**< f32 [rows, 3] */
    /** A dense i32 column that ascends from 0 to the rows. Item b starts at its value b. */
    voxen_matrix starts;
} voxen_point_batch;

typedef struct voxen_search_options {
    size_t struct_size;
    double radius; /**< Only nearer points count. Default: any distance. */
    /** Take the first points within the radius, in their order, as PointNet++'s ball query does. */
    bool takes_first;
} voxen_search_options;

/** Writes for each query the k nearest points of its item, nearest first.
 *
 * `rows` is i32 [queries, k]. `distances` is f32 of that shape, and may be null, as may `options`.
 * Places that stay empty get -1 and infinity. A point that is not finite is nobody's neighbour.
 */
VOXEN_API voxen_status voxen_find_neighbours(voxen_context *ctx, const voxen_matrix *rows,
                                             const voxen_matrix *distances,
                                             const voxen_point_batch *points,
                                             const voxen_point_batch *queries,
                                             const voxen_search_options *options);

/** Takes each item's first point, and then again and again the one farthest from all that it has.
 *
 * `rows` is a dense i32 column, and `sample_starts` says where in it each item's samples start. A
 * point that is not finite counts as taken. Once all are, the item's first is repeated.
 */
VOXEN_API voxen_status voxen_sample_farthest(voxen_context *ctx, const voxen_matrix *rows,
                                             const voxen_matrix *sample_starts,
                                             const voxen_point_batch *points);

#endif
