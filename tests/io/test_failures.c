/* The failures that users of other engines met, provoked with stand-in libraries. */
#include "io/command.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SHAPE "rows=300,dims=3,channels=8,size=2,stride=2"

/* Large enough for cuBLAS to be the default. */
#define WIDE_PRODUCT "op=conv,dtype=f64,rows=9000,dims=3,cloud=3,channels=64,out_channels=64"

/* Puts a stand-in, or without one a file that cannot be loaded, ahead of the real library. */
static void replace_library(const char *name, const char *stand_in)
{
    const char *later = getenv("LD_LIBRARY_PATH");
    if (stand_in)
        REQUIRE(symlink(test_build_path(test_format("tests/standins/lib%s.so", stand_in)), name) ==
                    0,
                "cannot link %s", name);
    else
        test_write_file(name, TEST_LITERAL(""));
    setenv("LD_LIBRARY_PATH", test_format(".:%s", later ? later : "."), 1);
}

static void replace_vendors(const char *stand_in)
{
    test_enter_folder();
    replace_library("libcusparse.so.12", stand_in);
    replace_library("libcublas.so.12", stand_in);
    replace_library("libcublas.so.13", stand_in);
}

static int count_words(const char *text, const char *words)
{
    int count = 0;
    while ((text = strstr(text, words)))
        count++, text++;
    return count;
}

static void expect_all_works(const char *sparse_reason, const char *dense_reason)
{
    const test_outcome outcome = succeed("doctor --device cuda");
    expect_words(outcome.out, sparse_reason);
    expect_words(outcome.out, dense_reason);
    expect_words(outcome.out, "agree with the reference");
    succeed("fuzz --device cuda --replay " WIDE_PRODUCT);
}

CUDA_TEST(failure_of_vendors_that_refuse_the_gpu)
{
    replace_vendors("vendor");
    setenv("STAND_IN", "refuses", 1);
    const char *reason = test_format(
        "cusparseCreate of cuSPARSE 7.3 failed on %s: the vendor's own words (status 10)",
        voxen_context_description(ctx));
    expect_all_works(reason, "cublasCreate_v2 of cuBLAS 7.3 failed");
    expect_failure("fuzz --device cuda --replay op=pool,segment=segment-cusparse," SHAPE, 1,
                   reason);
}

CUDA_TEST(failure_of_vendors_that_are_absent)
{
    (void)ctx;
    replace_vendors(NULL);
    expect_all_works("cannot load cuSPARSE", "cannot load cuBLAS");
}

CUDA_TEST(failure_of_vendors_in_the_middle_of_a_call)
{
    replace_vendors("vendor");
    const char *reason = test_format(
        "cusparseSpMM_bufferSize of cuSPARSE 7.3 failed on %s: the vendor's own words (status 10)",
        voxen_context_description(ctx));
    expect_all_works(reason, "cublasGemmEx_64 of cuBLAS 7.3 failed");
    static const char *const averages[] = {"op=quantize", "op=pool,variant=1"};
    for (int i = 0; i < COUNT_OF(averages); i++) {
        test_case("%s", averages[i]);
        const test_outcome outcome = test_run(
            "voxen", test_format("fuzz --device cuda --replay %s,segment=segment-cusparse," SHAPE,
                                 averages[i]));
        EXPECT_INT(outcome.status, 1);
        expect_words(outcome.err, reason);
        EXPECT_INT(count_words(outcome.err, "cusparseCreate()"), 1);
        EXPECT_INT(count_words(outcome.err, "cusparseDestroy()"), 1);
    }
}

/* The driver is told to ignore machine code and not to compile PTX, which leaves no code. */
CUDA_TEST(failure_of_a_build_for_another_gpu)
{
    (void)ctx;
    test_enter_folder();
    setenv("CUDA_FORCE_PTX_JIT", "1", 1);
    setenv("CUDA_DISABLE_PTX_JIT", "1", 1);
    setenv("CUDA_CACHE_DISABLE", "1", 1);
    const test_outcome outcome = test_run("voxen", "doctor --device cuda");
    EXPECT_INT(outcome.status, 1);
    expect_words(outcome.out, " is sm_");
    expect_words(outcome.out, strstr(voxen_build_description(), "code for"));
    expect_words(outcome.out, "build with -Dgpu_archs=");
    expect_words(succeed("fuzz --cases 1").err, "(no GPU: ");
}

HOST_TEST(failure_of_an_old_driver)
{
    test_enter_folder();
    replace_library("libcuda.so.1", "old_driver");
    const bool has_cuda = strstr(voxen_build_description(), "code for");
    const char *reason = has_cuda ? "driver supports CUDA 11.4, but this build needs 1"
                                  : "this build has no CUDA back end";
    const test_outcome outcome = test_run("voxen", "doctor --json");
    EXPECT_INT(outcome.status, 1);
    EXPECT_INT(number_in(outcome, "problems"), 1);
    expect_words(outcome.out, reason);
    expect_words(succeed("fuzz --cases 1").err, reason);
    expect_failure("fuzz --device cuda", 1, reason);
}

HOST_TEST(doctor_finds_no_problem_without_a_gpu)
{
    test_enter_folder();
    replace_library("libcuda.so.1", NULL);
    const test_outcome outcome = succeed("doctor");
    expect_words(outcome.out, "no NVIDIA driver");
    expect_words(outcome.out, "agree with the reference");
}

CUDA_TEST(doctor_tests_every_route_of_the_gpu)
{
    test_enter_folder();
    int routes = 0;
    for (voxen_route route = 0; route < VOXEN_ROUTE_COUNT; route++)
        routes += voxen_context_force_route(ctx, route) == VOXEN_OK;
    expect_words(succeed("doctor --device cuda").out,
                 test_format(" %d routes and training", routes));
}

CUDA_TEST(failure_of_thrust_beside_another_cub)
{
    (void)ctx;
    test_enter_folder();
    const char *libraries[] = {test_build_path("src/libvoxen.so.0"),
                               test_build_path("tests/standins/libother_cub.so")};
    for (int first = 0; first < 2; first++) {
        const test_outcome outcome =
            test_run("tests/standins/load_both",
                     test_format("%s %s", libraries[first], libraries[1 - first]));
        EXPECT(outcome.status == 0, "with %s first: %s", libraries[first], outcome.err);
    }
}

/* Cloud 4 has gaps between its batch indices, and variant 2 multiplies. */
FAST_BACKEND_TEST(failure_of_broadcast_backward)
{
    static const int rows[] = {0, 1, 700};
    FILE *cases = (test_enter_folder(), fopen("cases", "w"));
    REQUIRE(cases, "cannot write the cases");
    int count = 0;
    for (int i = 0; i < COUNT_OF(rows); i++)
        for (int bits = 0; bits < (test_on_cuda(ctx) ? 16 : 8); bits++, count++)
            fprintf(cases,
                    "op=broadcast,streams=1,dims=3,rows=%d,cloud=%d,channels=%d,variant=%d,segment="
                    "%s\n",
                    rows[i], bits & 1 ? 4 : 0, bits & 2 ? 1 : 33, bits & 4 ? 2 : 0,
                    bits & 8 ? "segment-cusparse" : "default");
    fclose(cases);
    EXPECT_INT(
        number_in(succeed(test_format("fuzz --replay cases --json --device %s", device_of(ctx))),
                  "cases"),
        count);
}

FAST_BACKEND_TEST(failure_of_each_allocation_of_each_operator)
{
    test_enter_folder();
    const test_outcome outcome = succeed(
        test_format("fuzz --faults --cases 170 --jobs 2 --json --device %s", device_of(ctx)));
    expect_every_operator(outcome);
    EXPECT(number_in(outcome, "failed_allocations") > 1000, "too few failed: %s", outcome.out);
}
