/* The CPU back end's table, and its choice of kernels. */
#include "cpu/cpu.h"

#include <stdio.h>
#include <stdlib.h>

#ifdef VOXEN_CPU_X86
#include <cpuid.h>
#endif

enum { MAX_THREADS = 1024 };

static const char *const INSTRUCTION_SETS[VOXEN_ROUTE_COUNT] = {
    [VOXEN_ROUTE_CPU_AVX512] = "AVX-512",
    [VOXEN_ROUTE_CPU_AVX2] = "AVX2",
    [VOXEN_ROUTE_CPU_NEON] = "NEON",
    [VOXEN_ROUTE_CPU_PORTABLE] = "portable kernels",
};

static bool processor_has(voxen_route route)
{
#if defined(VOXEN_CPU_X86)
    /* The built-in also asks whether the system saves the registers, but does not know F16C. */
    unsigned eax, ebx, ecx, edx;
    const bool has_f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
    const bool has_avx2 =
        has_f16c && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    if (route == VOXEN_ROUTE_CPU_AVX2)
        return has_avx2;
    if (route == VOXEN_ROUTE_CPU_AVX512)
        return has_avx2 && __builtin_cpu_supports("avx512f") &&
               __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
#elif defined(VOXEN_CPU_ARM)
    /* Linux on AArch64 requires NEON, with its fused multiply-add and its conversions of f16. */
    if (route == VOXEN_ROUTE_CPU_NEON)
        return true;
#endif
    return route == VOXEN_ROUTE_CPU_PORTABLE;
}

/* The routes are numbered from best to plainest. */
static voxen_route detect_route(void)
{
    voxen_route route = VOXEN_ROUTE_CPU_AVX512;
    while (!processor_has(route))
        route++;
    return route;
}

voxen_route voxen_cpu_route(const voxen_context *ctx)
{
    const voxen_route best = voxen_cpu_of(ctx)->best_route;
    for (voxen_route route = best; route <= VOXEN_ROUTE_CPU_PORTABLE; route++)
        if (ctx->forced[route])
            return route;
    return best;
}

static voxen_status check_route(voxen_context *ctx, voxen_route route)
{
    if (!INSTRUCTION_SETS[route])
        return voxen_fail(ctx, VOXEN_ERR_UNSUPPORTED, "the CPU back end has no route %s",
                          voxen_route_name(route));
    if (!processor_has(route))
        return voxen_fail(ctx, VOXEN_ERR_UNSUPPORTED,
                          "route %s needs %s, which this processor lacks", voxen_route_name(route),
                          INSTRUCTION_SETS[route]);
    return VOXEN_OK;
}

const voxen_cpu_kernels *voxen_cpu_route_kernels(voxen_route route, voxen_dtype dtype)
{
    const bool f64 = dtype == VOXEN_F64;
    switch (route) {
#if defined(VOXEN_CPU_X86)
    case VOXEN_ROUTE_CPU_AVX512:
        return f64 ? &voxen_cpu_avx512_f64 : &voxen_cpu_avx512_f32;
    case VOXEN_ROUTE_CPU_AVX2:
        return f64 ? &voxen_cpu_avx2_f64 : &voxen_cpu_avx2_f32;
#elif defined(VOXEN_CPU_ARM)
    case VOXEN_ROUTE_CPU_NEON:
        return f64 ? &voxen_cpu_neon_f64 : &voxen_cpu_neon_f32;
#endif
    default:
        return f64 ? &voxen_cpu_portable_f64 : &voxen_cpu_portable_f32;
    }
}

static void destroy(voxen_context *ctx)
{
    voxen_workers_stop(&voxen_cpu_of(ctx)->workers);
    free(ctx->state);
}

static const voxen_primitives PRIMITIVES = {
    .runtime = &voxen_host_runtime,
    .destroy = destroy,
    .check_route = check_route,
    .insert_points = voxen_cpu_insert_points,
    .insert_strided = voxen_cpu_insert_strided,
    .insert_generated = voxen_cpu_insert_generated,
    .find = voxen_cpu_find,
    .build_neighbours = voxen_cpu_build_neighbours,
    .export_neighbours = voxen_cpu_export_neighbours,
    .measure_extent = voxen_cpu_measure_extent,
    .write_codes = voxen_cpu_write_codes,
    .sort_along_curves = voxen_cpu_sort_along_curves,
    .find_neighbours = voxen_cpu_find_neighbours,
    .sample_farthest = voxen_cpu_sample_farthest,
    .read_frame = voxen_cpu_read_frame,
    .average_points = voxen_cpu_average_points,
    .label_points = voxen_cpu_label_points,
    .write_dense = voxen_cpu_write_dense,
    .plan_packed = voxen_cpu_plan_packed,
    .pack = voxen_cpu_pack,
    .gather_gemm = voxen_cpu_gather_gemm,
    .pair_gemm = voxen_cpu_pair_gemm,
    .gather_gemm_scratch = voxen_cpu_gather_gemm_scratch,
    .pair_gemm_scratch = voxen_cpu_pair_gemm_scratch,
    .attend = voxen_cpu_attend,
    .build_segments = voxen_cpu_build_segments,
    .reduce_lists = voxen_cpu_reduce_lists,
    .survey_lists = voxen_cpu_survey_lists,
    .agree_labels = voxen_cpu_agree_labels,
    .make_sites = voxen_cpu_make_sites,
    .find_cells = voxen_cpu_find_cells,
    .locate_cells = voxen_cpu_locate_cells,
    .combine = voxen_cpu_combine,
    .mark_nonzero = voxen_cpu_mark_nonzero,
    .affine = voxen_cpu_affine,
    .activation_gradient = voxen_cpu_activation_gradient,
    .drop = voxen_cpu_drop,
    .normalize_rows = voxen_cpu_normalize_rows,
    .find_maxima = voxen_cpu_find_maxima,
    .column_sum = voxen_cpu_column_sum,
    .norm_statistics = voxen_cpu_norm_statistics,
    .norm_gradient = voxen_cpu_norm_gradient,
    .joint_norm = voxen_host_joint_norm,
    .cross_entropy = voxen_cpu_cross_entropy,
    .add_squares = voxen_cpu_add_squares,
    .adamw = voxen_cpu_adamw,
};

voxen_status voxen_cpu_open(voxen_context *ctx, int32_t threads)
{
    voxen_cpu *cpu = voxen_host_allocate(ctx, 1, sizeof *cpu, "the CPU back end");
    if (!cpu)
        return VOXEN_ERR_MEMORY;
    threads = (int32_t)voxen_min(threads > 0 ? threads : voxen_usable_cores(), MAX_THREADS);
    cpu->workers.threads = threads;
    cpu->best_route = detect_route();
    for (int32_t i = 0; i < VOXEN_CPU_MAX_BLOCK; i++)
        cpu->counting[i] = i;

    ctx->primitives = &PRIMITIVES;
    ctx->state = cpu;
    snprintf(ctx->description, sizeof ctx->description, "CPU, %d thread%s, %s", threads,
             threads == 1 ? "" : "s", INSTRUCTION_SETS[cpu->best_route]);
    return VOXEN_OK;
}
