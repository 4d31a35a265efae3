#include "harness/routes.h"

static bool belongs(voxen_route route, test_family family)
{
    const bool microkernel = route >= VOXEN_ROUTE_CPU_AVX512 && route <= VOXEN_ROUTE_CPU_PORTABLE;
    switch (family) {
    case TEST_GATHER_GEMM:
        return microkernel || route <= VOXEN_ROUTE_GATHER_PLAIN;
    case TEST_PAIR_GEMM:
        return microkernel || (route >= VOXEN_ROUTE_PAIR_WGMMA && route <= VOXEN_ROUTE_PAIR_PLAIN);
    case TEST_TABLES:
        return route == VOXEN_ROUTE_TABLE_BLOCKS || route == VOXEN_ROUTE_TABLE_HASH;
    default:
        return route == VOXEN_ROUTE_SEGMENT_KERNEL || route == VOXEN_ROUTE_SEGMENT_CUSPARSE;
    }
}

bool test_has_route(voxen_context *ctx, voxen_route route)
{
    const voxen_status status = voxen_context_force_route(ctx, route);
    REQUIRE(status == VOXEN_OK || status == VOXEN_ERR_UNSUPPORTED, "%s", voxen_context_error(ctx));
    voxen_context_reset_routes(ctx);
    return status == VOXEN_OK;
}

test_routes test_routes_of(voxen_context *ctx, test_family family)
{
    test_routes routes = {0};
    for (voxen_route route = 0; route < VOXEN_ROUTE_COUNT; route++)
        if (belongs(route, family) && test_has_route(ctx, route))
            routes.items[routes.count++] = route;
    if (routes.count == 0)
        routes.items[routes.count++] = TEST_DEFAULT_ROUTE;
    return routes;
}

void test_use_route(voxen_context *ctx, voxen_route route)
{
    voxen_context_reset_routes(ctx);
    if (route != TEST_DEFAULT_ROUTE)
        REQUIRE_OK(ctx, voxen_context_force_route(ctx, route));
    voxen_context_reset_counters(ctx);
}

void test_expect_route(voxen_context *ctx, test_family family, voxen_route route)
{
    if (route == TEST_DEFAULT_ROUTE)
        return;
    const voxen_counters counters = voxen_context_counters(ctx);
    EXPECT(counters.routes[route] > 0, "route %s did not run", voxen_route_name(route));
    for (voxen_route other = 0; other < VOXEN_ROUTE_COUNT; other++)
        if (other != route && belongs(other, family))
            EXPECT(counters.routes[other] == 0, "route %s ran in place of %s",
                   voxen_route_name(other), voxen_route_name(route));
}

const char *test_route_name(voxen_route route)
{
    return route == TEST_DEFAULT_ROUTE ? "default route" : voxen_route_name(route);
}
