#include "harness/allocator.h"

#include "harness/matrix.h"

#include <stdlib.h>

enum { GUARD_BYTES = 64, WORKSPACE_ALIGNMENT = 256 };

typedef struct test_block {
    voxen_matrix storage; /* The block between its two guards, as one row of 16-bit elements. */
    size_t bytes;
    void *stream;
    struct test_block *next;
} test_block;

static void *block_data(const test_block *block)
{
    return (char *)block->storage.data + GUARD_BYTES;
}

static void poison(voxen_context *ctx, const voxen_matrix *storage)
{
    uint16_t *image = malloc((size_t)storage->cols * sizeof *image);
    REQUIRE(image, "the test is out of memory");
    for (int64_t i = 0; i < storage->cols; i++)
        image[i] = TEST_POISON;
    const voxen_matrix host = voxen_host_matrix(image, 1, storage->cols, storage->dtype);
    EXPECT_OK(ctx, voxen_matrix_copy(ctx, storage, &host));
    free(image);
}

static bool guard_is_intact(voxen_context *ctx, const test_block *block, int64_t first)
{
    uint16_t image[GUARD_BYTES / 2];
    const voxen_matrix host = voxen_host_matrix(image, 1, COUNT_OF(image), VOXEN_F16);
    const voxen_matrix guard = voxen_device_matrix(ctx, (uint16_t *)block->storage.data + first, 1,
                                                   COUNT_OF(image), VOXEN_F16);
    REQUIRE_OK(ctx, voxen_matrix_copy(ctx, &host, &guard));
    for (int i = 0; i < COUNT_OF(image); i++)
        if (image[i] != TEST_POISON)
            return false;
    return true;
}

static void *allocate(void *user, size_t bytes, void *stream)
{
    test_allocator *allocator = user;
    voxen_context *source = allocator->source;
    if (++allocator->calls == allocator->fail_at)
        return NULL;
    voxen_matrix storage = {0};
    const int64_t elements = (int64_t)(bytes + 1) / 2 + GUARD_BYTES;
    REQUIRE_OK(source, voxen_context_set_stream(source, stream));
    REQUIRE_OK(source, voxen_matrix_allocate(source, &storage, 1, elements, VOXEN_F16));
    poison(source, &storage);

    test_block *block = malloc(sizeof *block);
    REQUIRE(block, "the test is out of memory");
    *block = (test_block){storage, bytes, stream, allocator->live};
    allocator->live = block;
    allocator->blocks++;
    allocator->bytes += (int64_t)bytes;
    return block_data(block);
}

static void release(void *user, void *data, size_t bytes, void *stream)
{
    test_allocator *allocator = user;
    voxen_context *source = allocator->source;
    test_block **link = &allocator->live;
    while (*link && block_data(*link) != data)
        link = &(*link)->next;
    test_block *block = *link;
    REQUIRE(block, "release of %zu bytes that are not in use", bytes);
    EXPECT(bytes == block->bytes, "%zu bytes were released as %zu", block->bytes, bytes);
    EXPECT(stream == block->stream, "%zu bytes were released on another stream", bytes);

    REQUIRE_OK(source, voxen_context_set_stream(source, block->stream));
    EXPECT(guard_is_intact(source, block, 0), "write before a block of %zu bytes", bytes);
    EXPECT(guard_is_intact(source, block, block->storage.cols - GUARD_BYTES / 2),
           "write after a block of %zu bytes", bytes);
    poison(source, &block->storage);
    voxen_matrix_free(source, &block->storage);
    allocator->blocks--;
    allocator->bytes -= (int64_t)block->bytes;
    *link = block->next;
    free(block);
}

static void expect_no_blocks(void *object)
{
    const test_allocator *allocator = object;
    EXPECT_INT(allocator->blocks, 0);
}

test_allocator *test_allocator_create(voxen_backend backend)
{
    test_allocator *allocator = test_alloc(1, sizeof *allocator);
    allocator->source =
        test_context(backend == VOXEN_BACKEND_CUDA ? backend : VOXEN_BACKEND_REFERENCE);
    test_defer(expect_no_blocks, allocator);
    return allocator;
}

voxen_allocator test_allocator_callbacks(test_allocator *allocator)
{
    return (voxen_allocator){allocate, release, allocator};
}

voxen_context *test_watched_context(test_allocator **allocator, const voxen_context *like)
{
    const voxen_backend backend = voxen_context_backend(like);
    *allocator = test_allocator_create(backend);
    return test_context_with((voxen_context_options){
        .backend = backend, .allocator = test_allocator_callbacks(*allocator)});
}

static void take_back_workspace(void *worker)
{
    EXPECT_OK(worker, voxen_context_set_workspace(worker, NULL, 0));
}

void test_lend_workspace(voxen_context *ctx, voxen_context *worker, size_t bytes)
{
    const int64_t words = (int64_t)((bytes + WORKSPACE_ALIGNMENT) / sizeof(int32_t));
    char *start = test_output(ctx, 1, words, VOXEN_I32, TEST_DENSE).data;
    start += -(uintptr_t)start % WORKSPACE_ALIGNMENT;
    REQUIRE_OK(worker, voxen_context_set_workspace(worker, start, bytes));
    test_defer(take_back_workspace, worker);
}
