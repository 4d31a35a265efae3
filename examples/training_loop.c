/* A training loop that gives Voxen its own allocator and, on a GPU, its own stream. The network
 * learns to tell floors from walls by their shape alone.
 *
 *   training_loop [cpu|cuda]
 *
 * For "cuda", compile with -DWITH_CUDA and link the CUDA runtime.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <voxen/voxen.h>

#ifdef WITH_CUDA
#include <cuda_runtime_api.h>
#endif

enum { SIDE = 24, VOXELS = 2 * SIDE * SIDE, CLASSES = 2, STEPS = 60, ALIGNMENT = 64 };

typedef struct memory_use {
    bool on_gpu;
    size_t bytes, peak;
} memory_use;

static void *allocate(void *user, size_t bytes, void *stream)
{
    memory_use *use = user;
    void *block = NULL;
    (void)stream;
#ifdef WITH_CUDA
    if (use->on_gpu && cudaMallocAsync(&block, bytes, stream) != cudaSuccess)
        return NULL;
#endif
    if (!use->on_gpu)
        block = aligned_alloc(ALIGNMENT, (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT);
    use->bytes += block ? bytes : 0;
    use->peak = use->bytes > use->peak ? use->bytes : use->peak;
    return block;
}

/* Queued work may still use the block, so on a GPU it is freed in the stream's order. */
static void release(void *user, void *block, size_t bytes, void *stream)
{
    memory_use *use = user;
    (void)stream;
#ifdef WITH_CUDA
    if (use->on_gpu)
        cudaFreeAsync(block, stream);
#endif
    if (!use->on_gpu)
        free(block);
    use->bytes -= bytes;
}

static _Noreturn void stop(const char *message)
{
    fprintf(stderr, "%s\n", message);
    exit(EXIT_FAILURE);
}

static void check(const voxen_context *ctx, voxen_status status)
{
    if (status != VOXEN_OK)
        stop(voxen_context_error(ctx));
}

static voxen_matrix upload(voxen_context *ctx, voxen_matrix host, voxen_dtype dtype)
{
    voxen_matrix matrix;
    check(ctx, voxen_matrix_allocate(ctx, &matrix, host.rows, host.cols, dtype));
    check(ctx, voxen_matrix_copy(ctx, &matrix, &host));
    return matrix;
}

static voxen_net *build_network(voxen_context *ctx)
{
    const voxen_window cube = voxen_window_cube(3, 1);
    voxen_net *net;
    check(ctx, voxen_net_create(ctx, &net, 3));
    voxen_value x = voxen_net_input(net, "ones", 1);
    x = voxen_net_conv(net, "conv", x, 16, &cube, false);
    x = voxen_net_relu(net, voxen_net_batch_norm(net, "norm", x));
    x = voxen_net_linear(net, "head", x, CLASSES, true);
    check(ctx, voxen_net_finish(ctx, net, &x, 1)); /* It reports any mistake above. */
    check(ctx, voxen_net_initialize(ctx, net, VOXEN_F32, 1));
    return net;
}

/* Learns from one scene, a floor with a wall that moves from step to step. Returns the loss. */
static double learn(voxen_context *ctx, voxen_net *net, voxen_optimizer *optimizer, int step)
{
    static int32_t voxels[VOXELS][4], classes[VOXELS];
    static float ones[VOXELS];
    for (int i = 0; i < VOXELS; i++) {
        const int wall = i >= SIDE * SIDE, across = i / SIDE % SIDE;
        voxels[i][1] = i % SIDE;
        voxels[i][2] = wall ? step % SIDE : across;
        voxels[i][3] = wall ? 1 + across : 0;
        classes[i] = wall;
        ones[i] = 1;
    }
    /* bf16 activations beside the f32 parameters make this mixed precision. */
    const voxen_dtype dtype =
        voxen_context_backend(ctx) == VOXEN_BACKEND_CUDA ? VOXEN_BF16 : VOXEN_F32;
    voxen_matrix coordinates =
        upload(ctx, voxen_host_matrix(voxels, VOXELS, 4, VOXEN_I32), VOXEN_I32);
    voxen_matrix labels = upload(ctx, voxen_host_matrix(classes, VOXELS, 1, VOXEN_I32), VOXEN_I32);
    voxen_tensor input = {.features =
                              upload(ctx, voxen_host_matrix(ones, VOXELS, 1, VOXEN_F32), dtype)};
    voxen_matrix gradient;
    check(ctx, voxen_matrix_allocate(ctx, &gradient, VOXELS, CLASSES, dtype));

    voxen_manager *manager; /* One per batch: it holds that batch's maps. */
    voxen_run *run;
    double loss;
    check(ctx, voxen_manager_create(ctx, &manager, 3));
    check(ctx, voxen_map_insert(ctx, manager, &input.map, NULL, &coordinates, NULL));
    check(ctx, voxen_net_forward(ctx, net, &run, &input, 1, VOXEN_RUN_TRAINING));
    check(ctx, voxen_cross_entropy(ctx, &loss, &gradient, &voxen_run_output(run, 0)->features,
                                   &labels, NULL));
    check(ctx, voxen_run_backward(ctx, run, NULL, &gradient, false));
    check(ctx, voxen_optimizer_step(ctx, optimizer));

    voxen_run_destroy(run);
    voxen_map_release(input.map);
    voxen_manager_release(manager);
    voxen_matrix_free(ctx, &gradient);
    voxen_matrix_free(ctx, &input.features);
    voxen_matrix_free(ctx, &labels);
    voxen_matrix_free(ctx, &coordinates);
    return loss;
}

int main(int argc, char **argv)
{
    memory_use use = {.on_gpu = argc > 1 && strcmp(argv[1], "cuda") == 0};
    voxen_context_options options = {
        .struct_size = sizeof options,
        .backend = use.on_gpu ? VOXEN_BACKEND_CUDA : VOXEN_BACKEND_CPU,
        .allocator = {allocate, release, &use},
    };
#ifdef WITH_CUDA
    if (use.on_gpu && cudaStreamCreate((cudaStream_t *)&options.stream) != cudaSuccess)
        stop(cudaGetErrorString(cudaGetLastError()));
#endif
    voxen_context *ctx;
    voxen_error error;
    if (voxen_context_create(&ctx, &options, &error) != VOXEN_OK)
        stop(error.message);
    printf("%s\n", voxen_context_description(ctx));

    voxen_net *net = build_network(ctx);
    const voxen_optimizer_options adamw = {sizeof adamw, .learning_rate = 0.02,
                                           .total_steps = STEPS};
    voxen_optimizer *optimizer;
    check(ctx, voxen_optimizer_create(ctx, &optimizer, net, &adamw));
    for (int step = 1; step <= STEPS; step++) {
        const double loss = learn(ctx, net, optimizer, step);
        if (step == 1 || step % 20 == 0)
            printf("step %d: loss %.4f\n", step, loss);
    }

    voxen_optimizer_destroy(optimizer);
    voxen_net_destroy(net);
    voxen_context_destroy(ctx);
#ifdef WITH_CUDA
    if (use.on_gpu)
        cudaStreamDestroy(options.stream);
#endif
    printf("%zu bytes at the peak, %zu bytes left\n", use.peak, use.bytes);
    return EXIT_SUCCESS;
}
