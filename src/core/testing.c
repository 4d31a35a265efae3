/* Forced routes, counters and timers. */
#include "core/check.h"

#include <string.h>

enum { MAX_HEAD_START_SECONDS = 10 };

typedef enum route_family { GATHER, PAIR, TABLE, SEGMENT, ATTENTION, MICROKERNEL } route_family;

static const struct {
    const char *name;
    route_family family;
} ROUTES[VOXEN_ROUTE_COUNT] = {
    [VOXEN_ROUTE_GATHER_WGMMA] = {"gather-wgmma", GATHER},
    [VOXEN_ROUTE_GATHER_MMA] = {"gather-mma", GATHER},
    [VOXEN_ROUTE_GATHER_REGISTER] = {"gather-register", GATHER},
    [VOXEN_ROUTE_GATHER_RESIDENT] = {"gather-resident", GATHER},
    [VOXEN_ROUTE_GATHER_SCALAR] = {"gather-scalar", GATHER},
    [VOXEN_ROUTE_GATHER_DEPTHWISE] = {"gather-depthwise", GATHER},
    [VOXEN_ROUTE_GATHER_CUBLAS] = {"gather-cublas", GATHER},
    [VOXEN_ROUTE_GATHER_PLAIN] = {"gather-plain", GATHER},
    [VOXEN_ROUTE_PAIR_WGMMA] = {"pair-wgmma", PAIR},
    [VOXEN_ROUTE_PAIR_MMA] = {"pair-mma", PAIR},
    [VOXEN_ROUTE_PAIR_SCALAR] = {"pair-scalar", PAIR},
    [VOXEN_ROUTE_PAIR_DEPTHWISE] = {"pair-depthwise", PAIR},
    [VOXEN_ROUTE_PAIR_CUBLAS] = {"pair-cublas", PAIR},
    [VOXEN_ROUTE_PAIR_PLAIN] = {"pair-plain", PAIR},
    [VOXEN_ROUTE_TABLE_BLOCKS] = {"table-blocks", TABLE},
    [VOXEN_ROUTE_TABLE_HASH] = {"table-hash", TABLE},
    [VOXEN_ROUTE_SEGMENT_KERNEL] = {"segment-kernel", SEGMENT},
    [VOXEN_ROUTE_SEGMENT_CUSPARSE] = {"segment-cusparse", SEGMENT},
    [VOXEN_ROUTE_ATTENTION_MMA] = {"attention-mma", ATTENTION},
    [VOXEN_ROUTE_ATTENTION_PLAIN] = {"attention-plain", ATTENTION},
    [VOXEN_ROUTE_CPU_AVX512] = {"cpu-avx512", MICROKERNEL},
    [VOXEN_ROUTE_CPU_AVX2] = {"cpu-avx2", MICROKERNEL},
    [VOXEN_ROUTE_CPU_NEON] = {"cpu-neon", MICROKERNEL},
    [VOXEN_ROUTE_CPU_PORTABLE] = {"cpu-portable", MICROKERNEL},
};

static bool is_route(voxen_route route)
{
    return (unsigned)route < VOXEN_ROUTE_COUNT;
}

const char *voxen_route_name(voxen_route route)
{
    return is_route(route) ? ROUTES[route].name : "unknown";
}

static voxen_status force_route(voxen_context *ctx, voxen_route route)
{
    if (!is_route(route))
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "%d is not a voxen_route", (int)route);
    if (!ctx->primitives->check_route)
        return voxen_fail(ctx, VOXEN_ERR_UNSUPPORTED, "this back end has no route %s",
                          ROUTES[route].name);
    VOXEN_TRY(ctx->primitives->check_route(ctx, route));
    for (int other = 0; other < VOXEN_ROUTE_COUNT; other++)
        if (ROUTES[other].family == ROUTES[route].family)
            ctx->forced[other] = other == (int)route;
    return VOXEN_OK;
}

voxen_status voxen_context_force_route(voxen_context *ctx, voxen_route route)
{
    return VOXEN_CALL(ctx, force_route(ctx, route));
}

void voxen_context_reset_routes(voxen_context *ctx)
{
    if (ctx)
        memset(ctx->forced, 0, sizeof ctx->forced);
}

static voxen_status limit_multiprocessors(voxen_context *ctx, int32_t count)
{
    if (count < 1)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "count is %d; use 1 or more", count);
    if (ctx->primitives->runtime->limit_multiprocessors)
        ctx->primitives->runtime->limit_multiprocessors(ctx, count);
    return VOXEN_OK;
}

voxen_status voxen_context_limit_multiprocessors(voxen_context *ctx, int32_t count)
{
    return VOXEN_CALL(ctx, limit_multiprocessors(ctx, count));
}

voxen_counters voxen_context_counters(const voxen_context *ctx)
{
    return ctx ? ctx->counters : (voxen_counters){0};
}

void voxen_context_reset_counters(voxen_context *ctx)
{
    if (!ctx)
        return;
    voxen_counters *counters = &ctx->counters;
    memset(counters->routes, 0, sizeof counters->routes);
    counters->launches = counters->read_backs = counters->allocations = 0;
    counters->peak_bytes = __atomic_load_n(&counters->bytes, __ATOMIC_RELAXED);
}

static voxen_status start_timer(voxen_context *ctx, double head_start)
{
    if (!(head_start >= 0 && head_start <= MAX_HEAD_START_SECONDS))
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "head_start is %g; use 0 to %d seconds",
                          head_start, MAX_HEAD_START_SECONDS);
    return ctx->primitives->runtime->timer_start(ctx, head_start);
}

voxen_status voxen_timer_start(voxen_context *ctx, double head_start)
{
    return VOXEN_CALL(ctx, start_timer(ctx, head_start));
}

static voxen_status stop_timer(voxen_context *ctx, double *seconds)
{
    VOXEN_CHECK_NOT_NULL(ctx, seconds);
    return ctx->primitives->runtime->timer_stop(ctx, seconds);
}

voxen_status voxen_timer_stop(voxen_context *ctx, double *seconds)
{
    return VOXEN_CALL(ctx, stop_timer(ctx, seconds));
}
