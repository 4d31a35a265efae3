/* What the attention operator shares with the calls of voxen/attention.h. */
#ifndef VOXEN_OPS_PARTS_ATTENTION_H
#define VOXEN_OPS_PARTS_ATTENTION_H

#include "core/context.h"

voxen_status voxen_check_heads(voxen_context *ctx, int64_t channels, int32_t heads, bool rotates);
voxen_status voxen_check_positions(voxen_context *ctx, const voxen_matrix *positions, int64_t rows);

/* The job's matrices may have no rows, and a scale of 0 stands for the default. */
voxen_status voxen_run_attention(voxen_context *ctx, voxen_attention_job job);

#endif
