/* A fuzz case: a few named integers that decide everything that it does. */
#ifndef TOOLS_FUZZ_CASE_H
#define TOOLS_FUZZ_CASE_H

#include "command/cli.h"
#include "data/random.h"
#include "voxen/testing.h"

typedef enum fuzz_op {
    OP_NONE,
    OP_CONV,
    OP_CHANNELWISE,
    OP_POOL,
    OP_GLOBAL_POOL,
    OP_BROADCAST,
    OP_INSTANCE_NORM,
    OP_QUANTIZE,
    OP_SPLAT,
    OP_INTERPOLATE,
    OP_SPMM,
    OP_PRUNE,
    OP_UNION,
    OP_DENSE,
    OP_BATCH_NORM,
    OP_CONV_NORM,
    OP_ACTIVATION,
    OP_GRAPH,
    OP_ROWS,
    OP_ORDER,
    OP_ATTENTION,
    OP_SEARCH,
    OP_FRAME,
    OP_COUNT,
} fuzz_op;

typedef enum fuzz_cloud {
    CLOUD_COMPACT,
    CLOUD_BLOCK,
    CLOUD_DUPLICATES,
    CLOUD_SCATTERED,
    CLOUD_BATCH_GAPS,
    CLOUD_LATTICE,
    CLOUD_NEAR_LIMITS,
    CLOUD_UNALIGNED,
    CLOUD_SCAN,
    CLOUD_COUNT,
} fuzz_cloud;

typedef enum fuzz_layout {
    LAYOUT_DENSE,
    LAYOUT_PADDED,
    LAYOUT_MISALIGNED,
    LAYOUT_COUNT
} fuzz_layout;

enum { CHAIN_LENGTH = 3, ROUTE_FAMILIES = 6 };

/* All fields are int32, and for most the lowest value is the simplest. */
typedef struct fuzz_case {
    int32_t ops[CHAIN_LENGTH]; /* Each works on the map that the one before it left. */
    int32_t seed;              /* Of the data. */
    int32_t dims, dtype, rows, channels, out_channels, groups;
    int32_t cloud, tensor_stride, layout;
    int32_t size, stride, dilation, region, uneven, transposed, expand;
    int32_t padded; /* 0 for a window, or else 1 + the padding of spconv's bounded form. */
    int32_t reduction, variant, bias;
    int32_t integers; /* Values are small integers, so that sums must be exact. */
    int32_t tf32;     /* With `integers`, which TF32 holds exactly: it is allowed. */
    int32_t streams;
    int32_t faults;                 /* Each allocation of the second run fails once. */
    int32_t routes[ROUTE_FAMILIES]; /* 0 for the default, or else 1 + a voxen_route. */
} fuzz_case;

enum { CASE_TEXT_SIZE = 640, MAX_GRAPH_WIDTH = 72 };

/* The type of a norm's or a network's parameters. */
static inline voxen_dtype fuzz_wide_type(const fuzz_case *item)
{
    return item->dtype == VOXEN_F64 ? VOXEN_F64 : VOXEN_F32;
}

static inline int32_t fuzz_graph_width(int32_t channels)
{
    return channels < MAX_GRAPH_WIDTH ? channels : MAX_GRAPH_WIDTH;
}

extern const char *const fuzz_op_names[OP_COUNT];

/* OP_NONE if there is no such name. */
fuzz_op fuzz_op_named(const char *name);

/* `op` may be OP_NONE for any. `usable` says which routes the back end has. */
fuzz_case fuzz_draw(random_source *random, fuzz_op op, const bool *usable, bool has_scan);

void fuzz_format(char text[CASE_TEXT_SIZE], const fuzz_case *item);
cli_status fuzz_parse(fuzz_case *item, const char *text);

/* Makes the `attempt`th simpler variant of a case, which may equal it. False after the last. */
bool fuzz_simplify(fuzz_case *item, int attempt);

#endif
