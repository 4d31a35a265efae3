#include "driver.h"

#include <dlfcn.h>
#include <string.h>

enum { STREAM_NON_BLOCKING = 1, CAPTURE_MODE_GLOBAL = 0 };

static void *find(const char *name)
{
    static _Thread_local void *library;
    library = library ? library : dlopen("libcuda.so.1", RTLD_NOW);
    return library ? dlsym(library, name) : NULL;
}

/* Evaluates to whether the driver's function of that name and those parameters succeeded. */
#define CALL(name, parameters, ...)                                                                \
    __extension__({                                                                                \
        int(*function) parameters = find(#name);                                                   \
        function != NULL &&function(__VA_ARGS__) == 0;                                             \
    })

bool driver_select(int device)
{
    void *context;
    return CALL(cuDevicePrimaryCtxRetain, (void **, int), &context, device) &&
           CALL(cuCtxSetCurrent, (void *), context);
}

void *driver_create_stream(void)
{
    void *stream;
    return CALL(cuStreamCreate, (void **, unsigned), &stream, STREAM_NON_BLOCKING) ? stream : NULL;
}

void driver_destroy_stream(void *stream)
{
    if (stream)
        (void)CALL(cuStreamDestroy_v2, (void *), stream);
}

void *driver_allocate_pinned(size_t bytes)
{
    void *memory;
    return CALL(cuMemAllocHost_v2, (void **, size_t), &memory, bytes) ? memset(memory, 0, bytes)
                                                                      : NULL;
}

void driver_free_pinned(void *memory)
{
    if (memory)
        (void)CALL(cuMemFreeHost, (void *), memory);
}

bool driver_begin_capture(void *stream)
{
    return CALL(cuStreamBeginCapture_v2, (void *, int), stream, CAPTURE_MODE_GLOBAL);
}

void *driver_end_capture(void *stream)
{
    void *captured, *graph;
    if (!CALL(cuStreamEndCapture, (void *, void **), stream, &captured))
        return NULL;
    const bool is_made = CALL(cuGraphInstantiateWithFlags, (void **, void *, unsigned long long),
                              &graph, captured, 0);
    (void)CALL(cuGraphDestroy, (void *), captured);
    return is_made ? graph : NULL;
}

bool driver_replay(void *graph, void *stream)
{
    return CALL(cuGraphLaunch, (void *, void *), graph, stream);
}

void driver_destroy_graph(void *graph)
{
    if (graph)
        (void)CALL(cuGraphExecDestroy, (void *), graph);
}
