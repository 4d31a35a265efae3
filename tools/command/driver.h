/* What benchmarks, the fuzzer and tests need of CUDA itself. The driver is opened at run time, so
 * they build without a toolkit. A failure is false or null. */
#ifndef TOOLS_COMMAND_DRIVER_H
#define TOOLS_COMMAND_DRIVER_H

#include <stdbool.h>
#include <stddef.h>

/* Makes that GPU the thread's for the calls below. */
bool driver_select(int device);

/* It does not wait for the default stream, nor the default stream for it. */
void *driver_create_stream(void);
void driver_destroy_stream(void *stream);

/* Zeroed. Null is not freed. */
void *driver_allocate_pinned(size_t bytes);
void driver_free_pinned(void *memory);

/* Until the end, any call of any thread that would wait for the GPU fails. */
bool driver_begin_capture(void *stream);
void *driver_end_capture(void *stream);
bool driver_replay(void *graph, void *stream);
void driver_destroy_graph(void *graph);

#endif
