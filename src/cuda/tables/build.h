/* A batch of neighbour tables, as plan.c hands it to the kernels that build them together. */
#ifndef VOXEN_CUDA_TABLE_BUILD_H
#define VOXEN_CUDA_TABLE_BUILD_H

#include "cuda/coords/coords.h"
#include "cuda/tables/table.h"

/* A batch is a kernel argument, and so at most 4 KiB. That holds the tables of a U-Net. */
enum { VOXEN_BATCH_TABLES = 14, VOXEN_BATCH_INDEXES = 6, VOXEN_BATCH_STEPS = 184 };

enum { VOXEN_SORT_KEY_BITS = 16, VOXEN_SCAN_CHUNK = 1024 };

/* The totals of a histogram's chunks must fit one chunk. */
enum { VOXEN_MOST_REGIONS = VOXEN_SCAN_CHUNK * VOXEN_SCAN_CHUNK >> VOXEN_SORT_KEY_BITS };

/* A spot is a position in a cube of 2x2x2 blocks: the number of a cell, a bit for its carry, and a
 * binary fraction for each axis. An offset's spot is rounded down, and that of a row's lowest site
 * up, with negative fractions. So their sum is a cell's number if the site is a cell, and else
 * larger than any. */
enum { VOXEN_CUBE_BITS = VOXEN_BLOCK_SHIFT + 1, VOXEN_FRACTION_BITS = 7 };

VOXEN_BOTH_SIDES static inline uint32_t voxen_spot(int axis, uint32_t cell, uint32_t fraction)
{
    return (cell << axis * VOXEN_CUBE_BITS) +
           (fraction << (VOXEN_BLOCK_DIMS * VOXEN_CUBE_BITS + 1 + axis * VOXEN_FRACTION_BITS));
}

typedef struct __attribute__((aligned(16))) voxen_block_slot {
    unsigned long long key;   /* 0 if the slot is empty. */
    unsigned long long cells; /* One bit for each that holds a row. */
} voxen_block_slot;

/* A set's block hash. Its buffer holds the slots, then per slot where its block's rows start, then
 * those rows by ascending cell. */
typedef struct voxen_block_index {
    voxen_block_slot *slots;
    uint32_t slot_count;
} voxen_block_index;

typedef struct voxen_index_job {
    voxen_block_index index;
    const int32_t *coords;
    int32_t rows;
    const int32_t *true_rows; /* As in voxen_table_view. */
    uint8_t cell_shift[VOXEN_BLOCK_DIMS];
    uint32_t *row_slots; /* [rows] */
    int32_t *listed;     /* Starts at zero, and counts the rows that have been given room. */
} voxen_index_job;

/* What a search needs of each offset. */
typedef struct voxen_steps {
    uint32_t spots[VOXEN_BATCH_STEPS];    /* The offset, counted from the lowest along each axis. */
    uint16_t key_bits[VOXEN_BATCH_STEPS]; /* What a neighbour there adds to a row's sort key. */
} voxen_steps;

/* Along each axis, a row's lowest site is at cell (x * scale + lowest) / 2^shift. */
typedef struct voxen_block_search {
    voxen_block_index index;
    int32_t scale[VOXEN_BLOCK_DIMS];
    int32_t lowest[VOXEN_BLOCK_DIMS];
    uint8_t shift[VOXEN_BLOCK_DIMS];
    uint8_t first_step;
    uint16_t reach[VOXEN_BLOCK_DIMS]; /* To the highest offset, in fractions of a cell. */
} voxen_block_search;

/* On the device. */
typedef struct voxen_hash_search {
    voxen_stencil stencil;
    const uint16_t *key_bits; /* [volume] */
    const uint32_t *index;
    const int32_t *coords;
    int32_t rows;
    int32_t dims;
} voxen_hash_search;

typedef struct voxen_table_job {
    voxen_table_view view;
    const int32_t *coords;
    const voxen_hash_search *hash; /* Null if `blocks` serves the table. */
    voxen_block_search blocks;
    int32_t regions;    /* See build.cu. */
    int32_t bins;       /* Each region has the same whole number of chunks. */
    int32_t *histogram; /* [bins], starting at zero; then the total of each chunk. */
    uint32_t *row_bins; /* [rows] */
} voxen_table_job;

typedef struct voxen_table_batch {
    int32_t table_count;
    int32_t index_count;
    int32_t step_count;
    void *zeroed; /* Holds the histograms and the `listed` counters. */
    size_t zeroed_bytes;
    voxen_table_job tables[VOXEN_BATCH_TABLES];
    voxen_index_job indexes[VOXEN_BATCH_INDEXES];
    voxen_steps steps;
} voxen_table_batch;

#ifdef __cplusplus
extern "C" {
#endif

voxen_status voxen_cuda_run_table_batch(voxen_context *ctx, const voxen_table_batch *batch);

/* Of a set that has memory for its block hash. It has no scratch yet. */
voxen_index_job voxen_index_job_of(const voxen_coord_set *set);

/* Sets `key_bits` of each offset, and returns how many bits a key has. */
int voxen_choose_sort_keys(uint16_t *key_bits, const voxen_stencil *stencil, int32_t dims);

/* Whether the block hash can serve the table. If so, fills `search` but for its index and first
 * step, and the spot of each offset. */
bool voxen_fit_block_search(voxen_block_search *search, uint32_t *spots, const voxen_table *table);

#ifdef __cplusplus
}
#endif

#endif
