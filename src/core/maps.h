/* The storage behind coordinate maps, kernel maps and point maps, as back ends see it.
 *
 * src/coords owns these structs and frees their buffers. A back end fills the buffers marked as its
 * own, in any layout, and leaves them empty if it fails. Pointers are to device memory unless
 * noted.
 */
#ifndef VOXEN_CORE_MAPS_H
#define VOXEN_CORE_MAPS_H

#include "core/memory.h"

enum { VOXEN_NO_ROW = -1 };

/* What an insertion found out. It stays on the device until someone needs it. */
typedef struct voxen_set_summary {
    int32_t rows;
    uint32_t first_bad_row; /* The lowest source row without an int32 coordinate, or UINT32_MAX. */
    uint32_t flags;         /* The back end's own, about its fast paths. */
} voxen_set_summary;

/* A list of distinct coordinates. */
typedef struct voxen_coord_set {
    int32_t dims;
    int32_t tensor_stride[VOXEN_MAX_DIMS];
    int64_t capacity;           /* Rows that `coords` has room for; may be 0. */
    int32_t *coords;            /* [capacity][1 + dims] */
    voxen_set_summary *summary; /* Kernels read the row count here. */
    voxen_set_summary host;     /* The host's copy of it, once `fetched`. */
    bool fetched;
    bool is_padded;           /* See voxen_ledger. Then `host.rows` is an upper bound, */
    int32_t expected_rows;    /* and this is a guess. */
    voxen_buffer storage;     /* Holds `coords` and `summary`. */
    voxen_buffer index;       /* The back end's own: its general look-up structure, */
    voxen_buffer block_index; /* and that of its fast path, each built on first use. */
} voxen_coord_set;

/* Leads from a coordinate x to one site per offset: x * scale + offset[j], or, if `inverse`,
 * (x - offset[j]) / scale where that divides exactly. The batch index is kept. */
typedef struct voxen_stencil {
    int32_t volume;
    bool inverse;
    int32_t scale[VOXEN_MAX_DIMS]; /* Positive. */
    const int32_t *offsets;        /* [volume][dims] on the host. Offsets may repeat. */
} voxen_stencil;

/* Inclusive limits on generated sites. Without `bounded`, a site beyond int32 is a bad row. */
typedef struct voxen_bounds {
    bool bounded;
    int32_t lower[VOXEN_MAX_DIMS];
    int32_t upper[VOXEN_MAX_DIMS];
} voxen_bounds;

enum { VOXEN_MAX_DIVISIBLE = 256 };

/* The stencil's sites for each row of `source`, by row and then by offset. */
typedef struct voxen_stencil_job {
    const voxen_coord_set *source; /* It need not be fetched. */
    voxen_stencil stencil;
    voxen_bounds bounds;
    int32_t sites_per_row; /* At most. */
    /* If that is less than the volume: for each remainder of a row by the scale, first axis
     * slowest, that many places. They hold the offsets that divide, in order, and then the volume.
     */
    uint8_t divisible[VOXEN_MAX_DIVISIBLE];
} voxen_stencil_job;

/* For each row of `query` and each offset of `stencil`, the row of `target` at that site, or none.
 * Both sets are fetched and have at least one row. They may be the same set. */
typedef struct voxen_table {
    voxen_coord_set *query;
    voxen_coord_set *target;
    voxen_stencil stencil;
    voxen_buffer neighbours; /* The back end's own: what gather-GEMM reads, */
    voxen_buffer pairs;      /* and what pair-GEMM reads besides; it may stay empty. */
    bool has_neighbours;     /* Set by src/coords after the primitives succeed. */
    bool has_pairs;
} voxen_table;

/* A partition of `size` rows into `count` segments, in CSR form. A segment may be empty. */
typedef struct voxen_segments {
    int64_t count;
    int64_t size;
    const int32_t *owner; /* [size]: each row's segment. One out of range means none. */
    int32_t *starts;      /* [count + 1] */
    int32_t *members;     /* [size]: the rows of segment 0 in ascending order, then of 1, ... */
} voxen_segments;

#endif
