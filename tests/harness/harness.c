#include "harness/harness.h"

#include <criterion/hooks.h>
#include <criterion/stats.h>
#include <inttypes.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

enum { MESSAGES_PER_CASE = 4, MESSAGES_PER_TEST = 48, TEXT_BYTES = 2048, MAX_SKIP_REASONS = 16 };

typedef struct deferred {
    void (*release)(void *object);
    void *object;
} deferred;

/* Criterion gives each test a process of its own, so this is the state of one test. */
static struct {
    deferred *cleanups;
    size_t cleanup_count;
    size_t cleanup_capacity;
    char case_name[TEXT_BYTES];
    int case_failures;
    int printed;
    int withheld;
    int *muted_failures;
} state;

#define FORMAT_ARGUMENTS(text, format)                                                             \
    do {                                                                                           \
        va_list arguments;                                                                         \
        va_start(arguments, format);                                                               \
        vsnprintf(text, sizeof(text), format, arguments);                                          \
        va_end(arguments);                                                                         \
    } while (0)

static void send_failure(const char *file, int line, const char *message)
{
    struct criterion_assert_stats stats = {.message = message, .line = line, .file = file};
    criterion_send_assert(&stats);
}

void test_case(const char *format, ...)
{
    FORMAT_ARGUMENTS(state.case_name, format);
    state.case_failures = 0;
}

void test_report(const char *file, int line, const char *format, ...)
{
    if (state.muted_failures) {
        ++*state.muted_failures;
        return;
    }
    if (++state.case_failures > MESSAGES_PER_CASE || state.printed >= MESSAGES_PER_TEST) {
        state.withheld++;
        return;
    }
    state.printed++;
    char detail[TEXT_BYTES];
    FORMAT_ARGUMENTS(detail, format);
    char message[2 * TEXT_BYTES + 8];
    snprintf(message, sizeof message, state.case_name[0] ? "[%s] %s" : "%s%s", state.case_name,
             detail);
    send_failure(file, line, message);
}

void test_abort(void)
{
    cr_assert_fail("stopped in [%s]; %d failures not shown", state.case_name, state.withheld);
    abort();
}

int test_count_failures(void (*checks)(void *argument), void *argument)
{
    int failures = 0;
    state.muted_failures = &failures;
    checks(argument);
    state.muted_failures = NULL;
    return failures;
}

bool test_expect_int(const char *file, int line, const char *what, int64_t got, int64_t want)
{
    if (got != want)
        test_report(file, line, "%s is %" PRId64 ", expected %" PRId64, what, got, want);
    return got == want;
}

bool test_expect_text(const char *file, int line, const char *what, const char *got,
                      const char *want)
{
    if (got && strcmp(got, want) == 0)
        return true;
    test_report(file, line, "%s is \"%s\", expected \"%s\"", what, got ? got : "(null)", want);
    return false;
}

bool test_expect_status(const char *file, int line, const char *call, const voxen_context *ctx,
                        voxen_status got, voxen_status want, const char *words)
{
    const char *message = ctx && got != VOXEN_OK ? voxen_context_error(ctx) : "";
    if (got != want) {
        test_report(file, line, "%s gave \"%s\", expected \"%s\": %s", call, voxen_status_name(got),
                    voxen_status_name(want), message);
        return false;
    }
    if (!strstr(message, words)) {
        test_report(file, line, "%s: \"%s\" is missing from \"%s\"", call, words, message);
        return false;
    }
    return true;
}

void test_skip(const char *format, ...)
{
    char reason[TEXT_BYTES];
    FORMAT_ARGUMENTS(reason, format);
    test_scope_close(0);
    const char *strict = getenv("VOXEN_TEST_STRICT");
    if (strict && strcmp(strict, "1") == 0)
        cr_assert_fail("VOXEN_TEST_STRICT=1 forbids skipping: %s", reason);
    criterion_skip_test("%s", reason);
}

void test_require_large(void)
{
    const char *large = getenv("VOXEN_TEST_LARGE");
    if (!large || strcmp(large, "1") != 0)
        cr_skip_test("set VOXEN_TEST_LARGE=1 to run it");
}

/* Criterion gives the reasons for skips only amid its verbose output, so they are tallied here. */
static struct {
    char reason[TEXT_BYTES];
    int tests;
} skips[MAX_SKIP_REASONS];

ReportHook(POST_TEST)(struct criterion_test_stats *stats)
{
    if (stats->test_status != CR_STATUS_SKIPPED || !stats->message)
        return;
    for (int i = 0; i < MAX_SKIP_REASONS; i++) {
        if (skips[i].tests == 0)
            snprintf(skips[i].reason, sizeof skips[i].reason, "%s", stats->message);
        if (strcmp(skips[i].reason, stats->message) == 0) {
            skips[i].tests++;
            return;
        }
    }
}

ReportHook(POST_ALL)(struct criterion_global_stats *stats)
{
    (void)stats;
    for (int i = 0; i < MAX_SKIP_REASONS && skips[i].tests > 0; i++)
        fprintf(stderr, "[SKIP] %d skipped: %s\n", skips[i].tests, skips[i].reason);
}

test_scope test_scope_open(void)
{
    return state.cleanup_count;
}

void test_scope_close(test_scope scope)
{
    while (state.cleanup_count > scope) {
        const deferred cleanup = state.cleanups[--state.cleanup_count];
        /* A pointer left behind would hide a leak from the leak checker. */
        state.cleanups[state.cleanup_count].object = NULL;
        cleanup.release(cleanup.object);
    }
}

void test_defer(void (*release)(void *object), void *object)
{
    if (state.cleanup_count == state.cleanup_capacity) {
        state.cleanup_capacity = 2 * state.cleanup_capacity + 64;
        deferred *grown = realloc(state.cleanups, state.cleanup_capacity * sizeof *grown);
        REQUIRE(grown, "the test is out of memory");
        state.cleanups = grown;
    }
    state.cleanups[state.cleanup_count++] = (deferred){release, object};
}

void test_finish(void)
{
    test_scope_close(0);
    cr_expect(state.withheld == 0, "%d more failures not shown", state.withheld);
#ifdef __SANITIZE_ADDRESS__
    /* The check at exit comes after Criterion has recorded a pass. */
    cr_expect(__lsan_do_recoverable_leak_check() == 0, "the test leaked memory");
#endif
}

void *test_alloc(int64_t count, size_t size)
{
    void *memory = calloc(count > 0 ? (size_t)count : 1, size);
    REQUIRE(memory, "the test is out of memory");
    test_defer(free, memory);
    return memory;
}

char *test_format(const char *format, ...)
{
    char text[PATH_MAX];
    FORMAT_ARGUMENTS(text, format);
    const size_t bytes = strlen(text) + 1;
    return memcpy(test_alloc(1, bytes), text, bytes);
}

static void destroy_context(void *ctx)
{
    EXPECT_OK(ctx, voxen_context_synchronize(ctx));
    voxen_context_destroy(ctx);
}

voxen_context *test_context_with(voxen_context_options options)
{
    options.struct_size = sizeof options;
    voxen_context *ctx = NULL;
    voxen_error error = {{0}};
    const voxen_status status = voxen_context_create(&ctx, &options, &error);
    if (options.backend == VOXEN_BACKEND_CUDA &&
        (status == VOXEN_ERR_UNSUPPORTED || status == VOXEN_ERR_DEVICE))
        test_skip("no usable GPU (%s)", error.message);
    REQUIRE(status == VOXEN_OK, "%s", error.message);
    test_defer(destroy_context, ctx);
    const char *limit = getenv("VOXEN_TEST_MULTIPROCESSORS");
    if (limit)
        REQUIRE_OK(ctx, voxen_context_limit_multiprocessors(ctx, (int32_t)strtol(limit, NULL, 10)));
    return ctx;
}

voxen_context *test_context(voxen_backend backend)
{
    return test_context_with((voxen_context_options){.backend = backend});
}

const char *test_shared_path(const char *relative)
{
    const char *root = getenv("VOXEN_SHARED");
    if (!root || !root[0])
        root = TEST_SOURCE "/../shared";
    if (access(root, R_OK) != 0)
        test_skip("no shared data at %s; set VOXEN_SHARED to its folder", root);
    return test_format("%s/%s", root, relative);
}

const char *test_build_path(const char *relative)
{
    char program[PATH_MAX] = {0};
    REQUIRE(readlink("/proc/self/exe", program, sizeof program - 1) > 0, "cannot find the program");
    const char *slash = strrchr(program, '/');
    REQUIRE(slash, "%s is not an absolute path", program);
    return test_format("%.*s/../%s", (int)(slash - program), program, relative);
}
