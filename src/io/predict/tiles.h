/* Cutting a cloud into overlapping tiles that each fit a memory budget. */
#ifndef VOXEN_IO_PREDICT_TILES_H
#define VOXEN_IO_PREDICT_TILES_H

#include "preprocess.h"

typedef struct io_tile {
    double low[IO_AXES], high[IO_AXES]; /* In voxels. Its own points are those in [low, high). */
    int32_t *points;                    /* Those and the ones around them, in the cloud's order. */
    int64_t count;
} io_tile;

bool voxen_io_tile_owns(const io_tile *tile, const io_preprocessor *source, int64_t point);

/* What running a network asks of a tile. */
typedef struct io_demands {
    double point_bytes, voxel_bytes; /* Estimated from above. */
    double alignment;                /* Moving a cloud by multiples of this changes no result. */
    bool takes_field;
} io_demands;

voxen_status voxen_io_find_demands(io_demands *demands, const voxen_net *net, voxen_dtype dtype,
                                   voxen_error *error);

typedef struct io_tiling {
    const io_preprocessor *source;
    io_demands demands;
    double budget;
    int32_t overlap;
    /* A tile that fails with VOXEN_ERR_MEMORY is cut further. */
    voxen_status (*visit)(void *user, const io_tile *tile);
    void *user;
    voxen_error *error;
} io_tiling;

/* Visits tiles that own each point once that is in use and has finite features. */
voxen_status voxen_io_visit_tiles(const io_tiling *tiling);

#endif
