/* Routes, counters and timers for tests and benchmarks.
 *
 * UNSTABLE: unlike the other headers, this one may change in any release.
 */
#ifndef VOXEN_TESTING_H
#define VOXEN_TESTING_H

#include "voxen/coords.h"

/** The ways in which a back end can run a primitive. Routes that share a prefix are a family. */
typedef enum voxen_route {
    VOXEN_ROUTE_GATHER_WGMMA,     /**< Gather-GEMM on Hopper's tensor cores. */
    VOXEN_ROUTE_GATHER_MMA,       /**< On mma.sync: f16, and from sm_80 on bf16 and f32. */
    VOXEN_ROUTE_GATHER_REGISTER,  /**< For few 16-bit channels; rows go straight to registers. */
    VOXEN_ROUTE_GATHER_RESIDENT,  /**< Narrow linear layers on Hopper; weights stay on the chip. */
    VOXEN_ROUTE_GATHER_SCALAR,    /**< f32 without tensor cores. */
    VOXEN_ROUTE_GATHER_DEPTHWISE, /**< One channel in each group. */
    VOXEN_ROUTE_GATHER_CUBLAS,    /**< One group. Rows are unfolded, and multiplied densely. */
    VOXEN_ROUTE_GATHER_PLAIN,     /**< Any type, untuned. */
    VOXEN_ROUTE_PAIR_WGMMA,       /**< Pair-GEMM, likewise. */
    VOXEN_ROUTE_PAIR_MMA,
    VOXEN_ROUTE_PAIR_SCALAR,
    VOXEN_ROUTE_PAIR_DEPTHWISE,
    VOXEN_ROUTE_PAIR_CUBLAS, /**< Only where each row meets itself alone. */
    VOXEN_ROUTE_PAIR_PLAIN,
    VOXEN_ROUTE_TABLE_BLOCKS, /**< Neighbour tables from the 3-D block hash. */
    VOXEN_ROUTE_TABLE_HASH,   /**< Neighbour tables from the general hash table. */
    VOXEN_ROUTE_SEGMENT_KERNEL,
    VOXEN_ROUTE_SEGMENT_CUSPARSE,
    VOXEN_ROUTE_ATTENTION_MMA, /**< 16-bit heads of up to 128 channels, from sm_80 on. */
    VOXEN_ROUTE_ATTENTION_PLAIN,
    VOXEN_ROUTE_CPU_AVX512, /**< The CPU back end's microkernels. */
    VOXEN_ROUTE_CPU_AVX2,
    VOXEN_ROUTE_CPU_NEON,
    VOXEN_ROUTE_CPU_PORTABLE,
    VOXEN_ROUTE_COUNT,
} voxen_route;

typedef struct voxen_counters {
    int64_t routes[VOXEN_ROUTE_COUNT]; /**< How often each route ran. */
    int64_t launches;                  /**< Kernels, copies and fills queued on a GPU. */
    int64_t read_backs;                /**< Waits for a result from a GPU. */
    int64_t allocations;               /**< Calls of the allocator. */
    int64_t bytes;                     /**< Allocated through this context and not yet freed. */
    int64_t peak_bytes;
} voxen_counters;

VOXEN_API const char *voxen_route_name(voxen_route route);

/** Makes `route` serve every later call that it can, in place of the rest of its family. Fails
 * with VOXEN_ERR_UNSUPPORTED and the reason if this back end or machine lacks it. */
VOXEN_API voxen_status voxen_context_force_route(voxen_context *ctx, voxen_route route);

/** Returns to the default routes. */
VOXEN_API void voxen_context_reset_routes(voxen_context *ctx);

/** Plans work for `count` multiprocessors, or for all of the GPU's if those are fewer, whatever its
 * card profile has. With few, small inputs take the paths of large ones. Call it before making
 * maps, and share those only with contexts of the same limit. Other back ends ignore it. */
VOXEN_API voxen_status voxen_context_limit_multiprocessors(voxen_context *ctx, int32_t count);

VOXEN_API voxen_counters voxen_context_counters(const voxen_context *ctx);

/** Zeroes the counts, and lowers the peak to the bytes in use. */
VOXEN_API void voxen_context_reset_counters(voxen_context *ctx);

/** How often the manager has looked at one of its maps or kernel maps, to find or to free one. */
VOXEN_API int64_t voxen_manager_visits(voxen_manager *manager);

/** Starts the device's clock. A GPU first idles for `head_start` seconds, so that the host can
 * queue the timed work meanwhile and its own delays are not counted. */
VOXEN_API voxen_status voxen_timer_start(voxen_context *ctx, double head_start);

/** Waits for the stream and gives the seconds since voxen_timer_start(). */
VOXEN_API voxen_status voxen_timer_stop(voxen_context *ctx, double *seconds);

#endif
