/* Declaring tests, skipping them, cleaning up after them and reporting their failures. */
#ifndef TESTS_HARNESS_HARNESS_H
#define TESTS_HARNESS_HARNESS_H

#include <criterion/criterion.h>

#include "voxen/testing.h"
#include "voxen/voxen.h"

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define TEST_PRINTF(position) __attribute__((format(printf, position, (position) + 1)))

/* Tests are named BACKEND/NAME, so start NAME with its topic: --filter 'cuda/conv_*'. The body
 * follows the macro and sees a fresh context as `ctx`. */
#define TEST_ON(suite, backend, name)                                                              \
    Test(suite, name)                                                                              \
    {                                                                                              \
        name(test_context(backend));                                                               \
        test_finish();                                                                             \
    }

/* Runs as reference/NAME, cpu/NAME and cuda/NAME. */
#define BACKEND_TEST(name)                                                                         \
    static void name(voxen_context *ctx);                                                          \
    TEST_ON(reference, VOXEN_BACKEND_REFERENCE, name)                                              \
    FAST_BACKEND_TEST(name)

/* Runs as cpu/NAME and cuda/NAME: for comparisons with the reference, and for large inputs. */
#define FAST_BACKEND_TEST(name)                                                                    \
    CPU_TEST(name);                                                                                \
    TEST_ON(cuda, VOXEN_BACKEND_CUDA, name)                                                        \
    static void name(voxen_context *ctx)

#define CPU_TEST(name)                                                                             \
    static void name(voxen_context *ctx);                                                          \
    TEST_ON(cpu, VOXEN_BACKEND_CPU, name)                                                          \
    static void name(voxen_context *ctx)

#define CUDA_TEST(name)                                                                            \
    static void name(voxen_context *ctx);                                                          \
    TEST_ON(cuda, VOXEN_BACKEND_CUDA, name)                                                        \
    static void name(voxen_context *ctx)

/* Runs once, as host/NAME, without a context. */
#define HOST_TEST(name)                                                                            \
    static void name(void);                                                                        \
    Test(host, name)                                                                               \
    {                                                                                              \
        name();                                                                                    \
        test_finish();                                                                             \
    }                                                                                              \
    static void name(void)

/* Skips a slow test, even under VOXEN_TEST_STRICT=1, unless VOXEN_TEST_LARGE=1. */
void test_require_large(void);

/* Ends the test as skipped, or as failed under VOXEN_TEST_STRICT=1. */
_Noreturn void test_skip(const char *format, ...) TEST_PRINTF(1);

/* Lifetimes. Whatever a test_ function returns lasts until the scope that was open at the time is
 * closed, at the latest when the test ends. Things are released newest first. One thread only. */

typedef size_t test_scope;

test_scope test_scope_open(void);
void test_scope_close(test_scope scope);
void test_defer(void (*release)(void *object), void *object);

/* Closes every scope and, under AddressSanitizer, fails the test if it leaked. */
void test_finish(void);

/* Zeroed host memory; never null. */
void *test_alloc(int64_t count, size_t size) __attribute__((returns_nonnull));
char *test_format(const char *format, ...) TEST_PRINTF(1);

/* These two skip the test if they are asked for CUDA and no GPU is usable. */
voxen_context *test_context(voxen_backend backend);
voxen_context *test_context_with(voxen_context_options options);

static inline bool test_on_cuda(const voxen_context *ctx)
{
    return voxen_context_backend(ctx) == VOXEN_BACKEND_CUDA;
}

/* A path under $VOXEN_SHARED. Skips the test if that folder is absent. */
const char *test_shared_path(const char *relative);

/* A path under the build folder that holds this program, wherever that has been moved. */
const char *test_build_path(const char *relative);

/* Failures. Every message starts with the name of the current case. EXPECT forms carry on, evaluate
 * to whether they passed, and print a few messages per case at most. REQUIRE forms end the test. */

/* Names the case that the following checks belong to. */
void test_case(const char *format, ...) TEST_PRINTF(1);

#define EXPECT(condition, ...)                                                                     \
    ((condition) ? true : (test_report(__FILE__, __LINE__, __VA_ARGS__), false))

#define REQUIRE(condition, ...) (EXPECT(condition, __VA_ARGS__) ? (void)0 : test_abort())

#define EXPECT_INT(got, want)                                                                      \
    test_expect_int(__FILE__, __LINE__, #got, (int64_t)(got), (int64_t)(want))

#define EXPECT_TEXT(got, want) test_expect_text(__FILE__, __LINE__, #got, (got), (want))

#define EXPECT_OK(ctx, call) EXPECT_ERROR(ctx, call, VOXEN_OK, "")

#define REQUIRE_OK(ctx, call) (EXPECT_OK(ctx, call) ? (void)0 : test_abort())

/* `call` returns `status`, and the context's message contains `words`. */
#define EXPECT_ERROR(ctx, call, status, words)                                                     \
    test_expect_status(__FILE__, __LINE__, #call, (ctx), (call), (status), (words))

void test_report(const char *file, int line, const char *format, ...) TEST_PRINTF(3);
_Noreturn void test_abort(void);
bool test_expect_int(const char *file, int line, const char *what, int64_t got, int64_t want);
bool test_expect_text(const char *file, int line, const char *what, const char *got,
                      const char *want);
bool test_expect_status(const char *file, int line, const char *call, const voxen_context *ctx,
                        voxen_status got, voxen_status want, const char *words);

/* Runs `checks` without reporting, and returns how many of its EXPECTs failed. */
int test_count_failures(void (*checks)(void *argument), void *argument);

#endif
