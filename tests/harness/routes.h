/* Running a check once per route, and proving that the route ran. */
#ifndef TESTS_HARNESS_ROUTES_H
#define TESTS_HARNESS_ROUTES_H

#include "harness/harness.h"

/* Stands for whatever the back end picks when nothing is forced. */
#define TEST_DEFAULT_ROUTE VOXEN_ROUTE_COUNT

/* On the CPU back end, the microkernels make up both GEMM families. */
typedef enum test_family {
    TEST_GATHER_GEMM,
    TEST_PAIR_GEMM,
    TEST_TABLES,
    TEST_SEGMENTS,
} test_family;

typedef struct test_routes {
    int count;
    voxen_route items[VOXEN_ROUTE_COUNT];
} test_routes;

/* The routes of a family that can be forced on `ctx`, or the default route if there are none. It
 * leaves no route forced. */
test_routes test_routes_of(voxen_context *ctx, test_family family);

/* Whether a route can be forced. It leaves none forced. */
bool test_has_route(voxen_context *ctx, voxen_route route);

/* Forces this route and no other, and zeroes the counters. */
void test_use_route(voxen_context *ctx, voxen_route route);

/* Since the counters were zeroed, `route` has run and no other of `family` has. */
void test_expect_route(voxen_context *ctx, test_family family, voxen_route route);

const char *test_route_name(voxen_route route);

#endif
