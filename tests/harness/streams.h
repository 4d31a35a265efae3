/* CUDA's streams, graphs and pinned memory. They last until the scope closes. */
#ifndef TESTS_HARNESS_STREAMS_H
#define TESTS_HARNESS_STREAMS_H

#include "harness/harness.h"

/* It does not wait for the default stream, nor the default stream for it. */
void *test_stream(void);

/* Zeroed host memory, which is pinned if the context is on a GPU. */
void *test_pinned(const voxen_context *ctx, size_t bytes);

void test_begin_capture(void *stream);
void *test_end_capture(void *stream);
void test_replay(void *graph, void *stream);

#endif
