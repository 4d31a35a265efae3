/* Opening a GPU, or saying why that is impossible, and the table of primitives. */
#include "cuda/primitives.h"
#include "cuda/runtime/advice.h"
#include "cuda/runtime/aside.h"
#include "cuda/runtime/choice.h"
#include "cuda/vendor/vendor.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { EARLY_LAUNCH_ARCHITECTURE = 90, EARLY_CAPTURE_DRIVER = 12030 };

static void destroy(voxen_context *ctx)
{
    voxen_cuda_device *device = voxen_cuda(ctx);
    if (device->primary_context) {
        voxen_cuda_runtime.enter(ctx);
        voxen_cuda_close_aside(ctx);
        voxen_cusparse_close(ctx);
        voxen_cublas_close(ctx);
        cudaFree(device->counters); /* This waits for the kernels that use them. */
        cudaFreeHost(device->mailbox);
        for (int i = 0; i < 2; i++)
            if (device->timer_events[i])
                cudaEventDestroy(device->timer_events[i]);
        if (device->pool)
            cudaMemPoolDestroy(device->pool);
        cudaGetLastError();
        voxen_cuda_runtime.leave(ctx);
    }
    free(device->paddings);
    free(device);
    ctx->state = NULL;
}

static voxen_status check_route(voxen_context *ctx, voxen_route route)
{
    const voxen_cuda_code code = voxen_cuda(ctx)->card.code;
    const char *needed = NULL;
    switch (route) {
    case VOXEN_ROUTE_GATHER_WGMMA:
    case VOXEN_ROUTE_GATHER_RESIDENT:
    case VOXEN_ROUTE_PAIR_WGMMA:
        needed = voxen_has_generation(code, VOXEN_ON_HOPPER) ? NULL : "sm_90a";
        break;
    case VOXEN_ROUTE_GATHER_REGISTER:
    case VOXEN_ROUTE_ATTENTION_MMA:
        needed = voxen_has_generation(code, VOXEN_FROM_AMPERE) ? NULL : "sm_80 or later";
        break;
    case VOXEN_ROUTE_SEGMENT_CUSPARSE:
        return voxen_cusparse_open(ctx);
    case VOXEN_ROUTE_GATHER_CUBLAS:
    case VOXEN_ROUTE_PAIR_CUBLAS:
        return voxen_cublas_open(ctx);
    case VOXEN_ROUTE_CPU_AVX512:
    case VOXEN_ROUTE_CPU_AVX2:
    case VOXEN_ROUTE_CPU_NEON:
    case VOXEN_ROUTE_CPU_PORTABLE:
        return voxen_fail(ctx, VOXEN_ERR_UNSUPPORTED, "the CUDA back end has no route %s",
                          voxen_route_name(route));
    default:
        break;
    }
    if (needed)
        return voxen_fail(ctx, VOXEN_ERR_UNSUPPORTED,
                          "route %s needs code for %s, but the code in use is for sm_%d",
                          voxen_route_name(route), needed, code.architecture);
    return VOXEN_OK;
}

static const voxen_primitives primitives = {
    .runtime = &voxen_cuda_runtime,
    .destroy = destroy,
    .check_route = check_route,
    .insert_points = voxen_cuda_insert_points,
    .insert_strided = voxen_cuda_insert_strided,
    .insert_generated = voxen_cuda_insert_generated,
    .find = voxen_cuda_find,
    .find_parents = voxen_cuda_find_parents,
    .build_neighbours = voxen_cuda_build_neighbours,
    .build_pairs = voxen_cuda_build_pairs,
    .export_neighbours = voxen_cuda_export_neighbours,
    .measure_extent = voxen_cuda_measure_extent,
    .post_extent = voxen_cuda_post_extent,
    .collect_extent = voxen_cuda_collect_extent,
    .write_codes = voxen_cuda_write_codes,
    .sort_along_curves = voxen_cuda_sort_along_curves,
    .find_neighbours = voxen_cuda_find_neighbours,
    .sample_farthest = voxen_cuda_sample_farthest,
    .read_frame = voxen_cuda_read_frame,
    .average_points = voxen_cuda_average_points,
    .label_points = voxen_cuda_label_points,
    .write_dense = voxen_cuda_write_dense,
    .plan_packed = voxen_cuda_plan_packed,
    .pack = voxen_cuda_pack,
    .pack_all = voxen_cuda_pack_all,
    .gather_gemm = voxen_cuda_gather_gemm,
    .pair_gemm = voxen_cuda_pair_gemm,
    .gather_gemm_scratch = voxen_cuda_gather_gemm_scratch,
    .pair_gemm_scratch = voxen_cuda_pair_gemm_scratch,
    .mlp = voxen_cuda_mlp,
    .add_shortcut = voxen_cuda_add_shortcut,
    .add_branch = voxen_cuda_add_branch,
    .attend = voxen_cuda_attend,
    .build_segments = voxen_cuda_build_segments,
    .reduce_lists = voxen_cuda_reduce_lists,
    .reduce_narrow_lists = voxen_cuda_reduce_narrow_lists,
    .survey_lists = voxen_cuda_survey_lists,
    .agree_labels = voxen_cuda_agree_labels,
    .make_sites = voxen_cuda_make_sites,
    .find_cells = voxen_cuda_find_cells,
    .locate_cells = voxen_cuda_locate_cells,
    .combine = voxen_cuda_combine,
    .mark_nonzero = voxen_cuda_mark_nonzero,
    .affine = voxen_cuda_affine,
    .widen_rows = voxen_cuda_widen_rows,
    .activation_gradient = voxen_cuda_activation_gradient,
    .drop = voxen_cuda_drop,
    .normalize_rows = voxen_cuda_normalize_rows,
    .layer_norm = voxen_cuda_layer_norm,
    .find_maxima = voxen_cuda_find_maxima,
    .column_sum = voxen_cuda_column_sum,
    .column_sum_scratch = voxen_cuda_column_sum_scratch,
    .norm_statistics = voxen_cuda_norm_statistics,
    .normalize_batch = voxen_cuda_normalize_batch,
    .fold_norms = voxen_cuda_fold_norms,
    .norm_gradient = voxen_cuda_norm_gradient,
    .joint_norm = voxen_cuda_joint_norm,
    .cross_entropy = voxen_cuda_cross_entropy,
    .add_squares = voxen_cuda_add_squares,
    .adamw = voxen_cuda_adamw,
};

/* Asks the driver itself, since the runtime takes one that is too old for none at all. */
static voxen_status check_driver(voxen_context *ctx)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    int (*get_version)(int *version) = driver ? dlsym(driver, "cuDriverGetVersion") : NULL;
    int version = 0;
    if (!get_version)
        return voxen_fail(ctx, VOXEN_ERR_DEVICE, "no NVIDIA driver is installed");
    if (get_version(&version) == cudaErrorStubLibrary)
        return voxen_fail(
            ctx, VOXEN_ERR_DEVICE,
            "libcuda.so.1 is the toolkit's stub; take its folder off LD_LIBRARY_PATH");
    if (version / 1000 < CUDART_VERSION / 1000)
        return voxen_fail(ctx, VOXEN_ERR_DEVICE,
                          "the NVIDIA driver supports CUDA %d.%d, but this build needs %d.0; "
                          "update the driver or build with an older toolkit",
                          version / 1000, version % 1000 / 10, CUDART_VERSION / 1000);
    return VOXEN_OK;
}

static voxen_status find_device(voxen_context *ctx)
{
    int count = 0;
    VOXEN_TRY(check_driver(ctx));
    const cudaError_t error = cudaGetDeviceCount(&count);
    cudaGetLastError();
    if (error == cudaErrorSystemDriverMismatch)
        return voxen_fail(ctx, VOXEN_ERR_DEVICE,
                          "the NVIDIA driver's library and its kernel module differ, as after an "
                          "update; restart the machine");
    if (error == cudaErrorNoDevice)
        return voxen_fail(ctx, VOXEN_ERR_DEVICE,
                          "the NVIDIA driver shows no GPU; check CUDA_VISIBLE_DEVICES");
    VOXEN_CUDA_TRY(ctx, error, "start");
    if (ctx->device.index >= count)
        return voxen_fail(ctx, VOXEN_ERR_DEVICE, "there is no GPU %d; this process sees %d",
                          ctx->device.index, count);
    return VOXEN_OK;
}

/* The primary context is never released: the CUDA runtime holds it until the process ends. */
static voxen_status retain_primary_context(voxen_context *ctx, voxen_cuda_device *device)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    if (!driver)
        return voxen_fail(ctx, VOXEN_ERR_DEVICE, "cannot load the NVIDIA driver: %s", dlerror());
    int (*retain)(void **context, int index) = dlsym(driver, "cuDevicePrimaryCtxRetain");
    device->push_context = dlsym(driver, "cuCtxPushCurrent_v2");
    device->pop_context = dlsym(driver, "cuCtxPopCurrent_v2");
    if (!retain || !device->push_context || !device->pop_context)
        return voxen_fail(ctx, VOXEN_ERR_DEVICE, "libcuda.so.1 is not a complete NVIDIA driver");
    /* The driver and the runtime number their errors alike. */
    return voxen_cuda_check(ctx, (cudaError_t)retain(&device->primary_context, ctx->device.index),
                            "open the GPU");
}

static voxen_status create_pool(voxen_context *ctx, voxen_cuda_device *device)
{
    const struct cudaMemPoolProps properties = {
        .allocType = cudaMemAllocationTypePinned,
        .location = {.type = cudaMemLocationTypeDevice, .id = ctx->device.index},
    };
    VOXEN_CUDA_TRY(ctx, cudaMemPoolCreate(&device->pool, &properties), "create a memory pool");
    /* By default a pool would hand its memory back to the driver at every synchronisation. */
    uint64_t kept_bytes = UINT64_MAX;
    return voxen_cuda_check(
        ctx, cudaMemPoolSetAttribute(device->pool, cudaMemPoolAttrReleaseThreshold, &kept_bytes),
        "configure a memory pool");
}

/* On a stream of its own, so that it neither waits for the caller's work nor joins a capture. */
static voxen_status probe(voxen_context *ctx, voxen_cuda_device *device,
                          const struct cudaDeviceProp *properties)
{
    cudaStream_t stream;
    VOXEN_CUDA_TRY(ctx, cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking),
                   "create a stream");
    cudaError_t error =
        cudaMemsetAsync(device->counters, 0, VOXEN_CUDA_COUNTERS * sizeof(uint32_t), stream);
    if (error == cudaSuccess)
        error = voxen_cuda_probe(device->mailbox, stream);
    cudaStreamDestroy(stream);
    static const int known[] = {VOXEN_KNOWN_ARCHS};
    const int card = 10 * properties->major + properties->minor;
    if (voxen_cuda_check(ctx, error, "run a kernel") != VOXEN_OK)
        return voxen_fail(ctx, VOXEN_ERR_DEVICE,
                          "%s. The %s is sm_%d, and this build has code for " VOXEN_GPU_ARCHS
                          "; %s",
                          ctx->error.message, properties->name, card,
                          voxen_advise_on_card(card, known, sizeof known / sizeof *known).text);
    ctx->report = &device->mailbox->report;
    *ctx->report = (voxen_report){0};
    device->real.code = device->mailbox->code;
    return VOXEN_OK;
}

static void choose_early_launches(voxen_cuda_device *device)
{
    const char *setting = getenv("VOXEN_DEPENDENT_LAUNCH");
    int driver = 0;
    cudaDriverGetVersion(&driver);
    device->launches_early = device->card.code.architecture >= EARLY_LAUNCH_ARCHITECTURE &&
                             !(setting && strcmp(setting, "0") == 0);
    device->captures_early_launches = driver >= EARLY_CAPTURE_DRIVER;
}

static void describe(voxen_context *ctx, const char *name)
{
    const voxen_cuda_card *card = &voxen_cuda(ctx)->card, *real = &voxen_cuda(ctx)->real;
    snprintf(ctx->description, sizeof ctx->description, "cuda:%d, %s, running sm_%d%s code%s%s",
             ctx->device.index, name, real->code.architecture, real->code.has_wgmma ? "a" : "",
             card->profile ? " with VOXEN_CARD=" : "", card->profile ? card->profile : "");
}

static voxen_status set_up(voxen_context *ctx, voxen_cuda_device *device)
{
    struct cudaDeviceProp properties;
    VOXEN_CUDA_TRY(ctx, cudaGetDeviceProperties(&properties, ctx->device.index),
                   "describe the GPU");
    device->real =
        (voxen_cuda_card){.capability = 10 * properties.major + properties.minor,
                          .multiprocessors = properties.multiProcessorCount,
                          .shared_bytes = (int32_t)properties.sharedMemPerMultiprocessor,
                          .threads = properties.maxThreadsPerMultiProcessor,
                          .blocks = properties.maxBlocksPerMultiProcessor,
                          .reserved_bytes = (int32_t)(properties.sharedMemPerMultiprocessor -
                                                      properties.sharedMemPerBlockOptin)};
    ctx->memory_bytes = properties.totalGlobalMem;
    if (properties.memoryPoolsSupported)
        VOXEN_TRY(create_pool(ctx, device));
    VOXEN_CUDA_TRY(ctx, cudaMallocHost((void **)&device->mailbox, sizeof *device->mailbox),
                   "allocate page-locked memory");
    VOXEN_CUDA_TRY(ctx,
                   cudaMalloc((void **)&device->counters, VOXEN_CUDA_COUNTERS * sizeof(uint32_t)),
                   "allocate its first memory");
    for (int i = 0; i < 2; i++)
        VOXEN_CUDA_TRY(ctx, cudaEventCreate(&device->timer_events[i]), "create an event");
    VOXEN_TRY(probe(ctx, device, &properties));
    device->card = device->real;
    VOXEN_TRY(voxen_apply_card_profile(ctx, &device->card));
    ctx->has_fast_bf16 = voxen_has_generation(device->card.code, VOXEN_FROM_AMPERE);
    choose_early_launches(device);
    describe(ctx, properties.name);
    return VOXEN_OK;
}

voxen_status voxen_cuda_open(voxen_context *ctx)
{
    VOXEN_TRY(find_device(ctx));
    voxen_cuda_device *device = voxen_host_allocate(ctx, 1, sizeof *device, "a CUDA context");
    if (!device)
        return VOXEN_ERR_MEMORY;
    ctx->state = device;
    voxen_status status = retain_primary_context(ctx, device);
    if (status == VOXEN_OK) {
        voxen_cuda_runtime.enter(ctx);
        status = set_up(ctx, device);
        voxen_cuda_runtime.leave(ctx);
    }
    if (status == VOXEN_OK)
        ctx->primitives = &primitives;
    else
        destroy(ctx);
    return status;
}
