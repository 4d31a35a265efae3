/* The tables of a kernel map, as operators use them. */
#ifndef VOXEN_COORDS_TABLES_H
#define VOXEN_COORDS_TABLES_H

#include "core/context.h"
#include "voxen/kernel_map.h"

/* How one pass reads a kernel map. */
typedef struct voxen_pass_plan {
    const voxen_table *table; /* Null if row r meets row r, or if either map is empty. */
    bool mirrored;            /* Offset j of the table is offset volume - 1 - j of the layer. */
    bool gathers_output;      /* The table's target side is the layer's output. */
} voxen_pass_plan;

/* Checks the handle and fetches the row counts of its maps. */
voxen_status voxen_kernel_map_open(voxen_context *ctx, voxen_kernel_map *kernel_map,
                                   int64_t *in_rows, int64_t *out_rows);

/* Builds what `pass`, one VOXEN_PASS_ bit, needs. A null kernel map pairs row r with row r. */
voxen_status voxen_plan_pass(voxen_context *ctx, voxen_pass_plan *plan,
                             voxen_kernel_map *kernel_map, uint32_t pass);

/* Whether the weight gradient's table gathers from the layer's output. */
bool voxen_kernel_map_is_transposed(const voxen_kernel_map *kernel_map);

/* The index of the offset under which a site meets itself, or -1. */
int32_t voxen_kernel_map_centre(const voxen_kernel_map *kernel_map);

voxen_status voxen_check_passes(voxen_context *ctx, uint32_t passes);

/* For each row of an open kernel map's output, or of its input, the rows of the other side: under
 * each offset, or as VOXEN_POOL_CELL pairs them. */
voxen_status voxen_window_lists(voxen_context *ctx, voxen_lists *lists,
                                voxen_kernel_map *kernel_map, bool by_output);
voxen_status voxen_cell_lists(voxen_context *ctx, voxen_lists *lists, voxen_kernel_map *kernel_map,
                              bool by_output);

#endif
