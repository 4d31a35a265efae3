#include "harness/streams.h"

#include "../../tools/command/driver.h"

static void *own(void (*release)(void *object), void *object, const char *what)
{
    REQUIRE(object, "the driver gave no %s", what);
    test_defer(release, object);
    return object;
}

void *test_stream(void)
{
    return own(driver_destroy_stream, driver_select(0) ? driver_create_stream() : NULL, "stream");
}

void *test_pinned(const voxen_context *ctx, size_t bytes)
{
    if (!test_on_cuda(ctx))
        return test_alloc(1, bytes);
    return own(driver_free_pinned, driver_select(0) ? driver_allocate_pinned(bytes) : NULL,
               "memory");
}

void test_begin_capture(void *stream)
{
    REQUIRE(driver_begin_capture(stream), "the capture did not begin");
}

void *test_end_capture(void *stream)
{
    return own(driver_destroy_graph, driver_end_capture(stream), "graph");
}

void test_replay(void *graph, void *stream)
{
    REQUIRE(driver_replay(graph, stream), "the graph did not start");
}
