/* An allocator for any back end that counts, poisons, guards, and fails on request. */
#ifndef TESTS_HARNESS_ALLOCATOR_H
#define TESTS_HARNESS_ALLOCATOR_H

#include "harness/harness.h"

/* Blocks arrive full of poison and aligned to 64 bytes but no further. The test fails on a write
 * beside a block, on a release with the wrong size or stream, and if a block is still in use when
 * the scope closes. */
typedef struct test_allocator {
    int64_t calls;   /* Of `allocate`, refused ones included. */
    int64_t fail_at; /* The call that takes `calls` to this value is refused. */
    int64_t blocks;  /* In use. */
    int64_t bytes;
    voxen_context *source;
    struct test_block *live;
} test_allocator;

test_allocator *test_allocator_create(voxen_backend backend);
voxen_allocator test_allocator_callbacks(test_allocator *allocator);

/* A context of the same back end as `like` that takes all its memory from a new allocator. Make
 * test matrices with `like`, so that they are neither counted nor refused. */
voxen_context *test_watched_context(test_allocator **allocator, const voxen_context *like);

/* Until the scope closes, lends `worker` a poisoned workspace that `ctx` allocates and guards. */
void test_lend_workspace(voxen_context *ctx, voxen_context *worker, size_t bytes);

#endif
