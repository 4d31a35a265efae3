/* The operators that are no convolutions, in f32 on 64 channels, and the vendor libraries' routes
 * beside our own. Each is timed forward and backward, with its maps cached. */
#include "bench.h"

#include <stdlib.h>

enum { CHANNELS = 64, DENSE_CHANNELS = 128, COPIES = 6, RESULTS = 3 };

typedef enum operation {
    QUANTIZE,
    POOL,
    GLOBAL_POOL,
    BROADCAST,
    CHANNELWISE,
    LINEAR,
    CONV
} operation;

static const struct {
    const char *name;
    operation op;
    voxen_dtype dtype;
    voxen_route routes[2]; /* VOXEN_ROUTE_COUNT for none. */
    int matrices;          /* Of the input's size, that it must read or write. */
} measures[] = {
#define OWN                                                                                        \
    {                                                                                              \
        VOXEN_ROUTE_COUNT, VOXEN_ROUTE_COUNT                                                       \
    }
#define CUSPARSE                                                                                   \
    {                                                                                              \
        VOXEN_ROUTE_SEGMENT_CUSPARSE, VOXEN_ROUTE_COUNT                                            \
    }
#define CUBLAS                                                                                     \
    {                                                                                              \
        VOXEN_ROUTE_GATHER_CUBLAS, VOXEN_ROUTE_PAIR_CUBLAS                                         \
    }
    {"average quantization", QUANTIZE, VOXEN_F32, OWN, 2},
    {"average quantization, cuSPARSE", QUANTIZE, VOXEN_F32, CUSPARSE, 2},
    {"average pooling", POOL, VOXEN_F32, OWN, 2},
    {"global average", GLOBAL_POOL, VOXEN_F32, OWN, 2},
    {"global average, cuSPARSE", GLOBAL_POOL, VOXEN_F32, CUSPARSE, 2},
    {"broadcast multiply", BROADCAST, VOXEN_F32, OWN, 3},
    {"channelwise 3x3x3", CHANNELWISE, VOXEN_F32, OWN, 3},
    {"1x1 f16", LINEAR, VOXEN_F16, OWN, 3},
    {"1x1 f16, cuBLAS", LINEAR, VOXEN_F16, CUBLAS, 3},
    {"1x1 f32", LINEAR, VOXEN_F32, OWN, 3},
    {"1x1 f32, cuBLAS", LINEAR, VOXEN_F32, CUBLAS, 3},
    {"1x1 f64", LINEAR, VOXEN_F64, OWN, 3},
    {"1x1 f64, cuBLAS", LINEAR, VOXEN_F64, CUBLAS, 3},
    {"3x3x3 f64", CONV, VOXEN_F64, OWN, 3},
    {"3x3x3 f64, cuBLAS", CONV, VOXEN_F64, CUBLAS, 3},
};

typedef struct operator_job {
    bench *run;
    operation op;
    cube_map cube;
    voxen_point_map *point_map;
    voxen_kernel_map *kernel_map;
    int copies;
    voxen_matrix in[COPIES], grad_out[COPIES], other;
    voxen_matrix results[RESULTS]; /* The output, and the gradients of `in` and `other`. */
} operator_job;

static cli_status run_product(const operator_job *job, const voxen_matrix *in,
                              const voxen_matrix *grad_out)
{
    voxen_context *ctx = job->run->ctx;
    voxen_kernel_map *map = job->kernel_map;
    const voxen_matrix *results = job->results;
    if (job->op == CHANNELWISE) {
        CLI_TRY_ENGINE(ctx,
                       voxen_channelwise_forward(ctx, map, &results[0], in, &job->other, NULL));
        CLI_TRY_ENGINE(
            ctx, voxen_channelwise_input_gradient(ctx, map, &results[1], grad_out, &job->other));
        return cli_check(
            ctx, voxen_channelwise_kernel_gradient(ctx, map, &results[2], NULL, in, grad_out));
    }
    const voxen_weights weights =
        voxen_weights_from_matrix(&job->other, voxen_kernel_map_volume(map));
    const voxen_weights gradient = voxen_weights_from_matrix(&results[2], weights.volume);
    CLI_TRY_ENGINE(ctx, voxen_conv_forward(ctx, map, &results[0], in, &weights, NULL));
    CLI_TRY_ENGINE(ctx, voxen_conv_input_gradient(ctx, map, &results[1], grad_out, &weights));
    return cli_check(ctx, voxen_conv_weight_gradient(ctx, map, &gradient, NULL, in, grad_out));
}

static cli_status forward_and_backward(void *state, int index)
{
    const operator_job *job = state;
    voxen_context *ctx = job->run->ctx;
    const voxen_matrix *in = &job->in[index], *grad_out = &job->grad_out[index],
                       *results = job->results;
    const voxen_reduction mean = VOXEN_REDUCE_MEAN;
    switch (job->op) {
    case QUANTIZE:
    case GLOBAL_POOL:
        CLI_TRY_ENGINE(ctx, voxen_quantize(ctx, job->point_map, &results[0], in, mean));
        return cli_check(
            ctx, voxen_quantize_gradient(ctx, job->point_map, &results[1], grad_out, NULL, mean));
    case POOL:
        CLI_TRY_ENGINE(ctx,
                       voxen_pool(ctx, job->kernel_map, &results[0], in, mean, VOXEN_POOL_CELL));
        return cli_check(ctx, voxen_pool_gradient(ctx, job->kernel_map, &results[1], grad_out, NULL,
                                                  mean, VOXEN_POOL_CELL));
    case BROADCAST:
        CLI_TRY_ENGINE(ctx, voxen_broadcast(ctx, job->point_map, &results[0], in, &job->other,
                                            VOXEN_COMBINE_MULTIPLY));
        return cli_check(ctx, voxen_broadcast_gradient(ctx, job->point_map, &results[1],
                                                       &results[2], grad_out, in, &job->other,
                                                       VOXEN_COMBINE_MULTIPLY));
    default:
        return run_product(job, in, grad_out);
    }
}

/* Gives the rows of the input, of the output and of the other operand. */
static cli_status make_maps(operator_job *job, int64_t rows[RESULTS], const workload *load)
{
    voxen_context *ctx = job->run->ctx;
    voxen_matrix points;
    voxen_map *out = NULL;
    CLI_TRY(bench_copy(job->run, &points, job->op == QUANTIZE ? &load->points : &load->voxels,
                       VOXEN_I32));
    CLI_TRY(cube_map_create(ctx, &job->cube, &points));
    rows[0] = points.rows;
    if (job->op == QUANTIZE) {
        CLI_TRY_ENGINE(
            ctx, voxen_map_insert(ctx, job->cube.manager, &out, &job->point_map, &points, NULL));
    } else if (job->op == GLOBAL_POOL || job->op == BROADCAST) {
        CLI_TRY_ENGINE(ctx,
                       voxen_map_batches(ctx, job->cube.manager, &out, &job->point_map, &points));
    } else {
        const voxen_window window = job->op == POOL
                                        ? voxen_window_cube(2, 2)
                                        : voxen_window_cube(job->op == LINEAR ? 1 : 3, 1);
        CLI_TRY_ENGINE(
            ctx, voxen_kernel_map_from_window(ctx, &job->kernel_map, job->cube.map, NULL, &window));
        out = voxen_map_retain(voxen_kernel_map_output(job->kernel_map));
    }
    const voxen_status status = voxen_map_rows(ctx, out, &rows[1]);
    voxen_map_release(out);
    rows[2] = job->op == BROADCAST ? rows[1] : voxen_kernel_map_volume(job->kernel_map);
    rows[1] = job->op == BROADCAST ? rows[0] : rows[1];
    return cli_check(ctx, status);
}

static cli_status set_up(operator_job *job, const workload *load, voxen_dtype dtype)
{
    int64_t rows[RESULTS];
    CLI_TRY(make_maps(job, rows, load));
    const int64_t channels = job->op == LINEAR ? DENSE_CHANNELS : CHANNELS;
    rows[2] *= job->op >= LINEAR ? channels : 1;
    voxen_matrix *operands[RESULTS] = {job->in, job->grad_out, &job->other};
    for (int i = 0; i < RESULTS; i++) {
        float *values = bench_random_values(rows[i] * channels, (uint64_t)i);
        const voxen_matrix host = voxen_host_matrix(values, rows[i], channels, VOXEN_F32);
        cli_status status = values ? CLI_OK : cli_no_memory();
        for (int copy = 0; status == CLI_OK && copy < (i < 2 ? job->copies : 1); copy++)
            status = bench_copy(job->run, &operands[i][copy], copy ? operands[i] : &host, dtype);
        free(values);
        CLI_TRY(status);
        CLI_TRY(
            bench_allocate(job->run, &job->results[i == 2 ? 2 : 1 - i], rows[i], channels, dtype));
    }
    return forward_and_backward(job, 0);
}

static cli_status compare(const operator_job *job, const operator_job *twin, const char *name)
{
    const int count = job->op >= BROADCAST ? RESULTS : 2;
    for (int which = 0; which < count; which++) {
        const voxen_matrix *want = &twin->results[which];
        float *got = bench_download(job->run, &job->results[which]);
        if (!got)
            return CLI_FAILED;
        deviation total = {0};
        for (int64_t i = 0; i < want->rows * want->cols; i++)
            deviation_add(&total, got[i], ((const float *)want->data)[i]);
        free(got);
        CLI_TRY(bench_check(job->run, job->in->dtype, name, total, 1));
    }
    return CLI_OK;
}

static void tear_down(operator_job *job)
{
    voxen_kernel_map_release(job->kernel_map);
    voxen_point_map_release(job->point_map);
    cube_map_free(&job->cube);
    bench_free(job->run, 0);
}

/* A GPU's results are held to the CPU back end's, which the fuzzer holds to the reference. */
static cli_status time_operator(operator_job *job, operator_job *twin, const workload *load,
                                int which)
{
    bench *run = job->run;
    CLI_TRY(set_up(job, load, measures[which].dtype));
    if (voxen_context_backend(run->ctx) == VOXEN_BACKEND_CUDA) {
        CLI_TRY(set_up(twin, load, VOXEN_F32));
        CLI_TRY(compare(job, twin, measures[which].name));
    }
    const double elements =
        (double)(measures[which].matrices * job->in->rows + 2 * job->grad_out->rows) *
        (double)job->in->cols;
    const cost work = {.bytes = elements * (double)voxen_dtype_size(job->in->dtype)};
    result figures = {measures[which].name, load->name, (int)job->in->cols,
                      .floor_seconds = bench_floor(run, work)};
    CLI_TRY(bench_device_time(run, &figures.seconds,
                              (timed_work){NULL, forward_and_backward, job, COPIES}));
    return bench_report(run, figures);
}

static bool force_routes(const bench *run, int which)
{
    voxen_context_reset_routes(run->ctx);
    for (int i = 0; i < 2; i++) {
        const voxen_route route = measures[which].routes[i];
        if (route == VOXEN_ROUTE_COUNT || voxen_context_force_route(run->ctx, route) == VOXEN_OK)
            continue;
        if (voxen_context_backend(run->ctx) == VOXEN_BACKEND_CUDA)
            fprintf(stderr, "Leaving out %s: %s\n", measures[which].name,
                    voxen_context_error(run->ctx));
        return false;
    }
    return true;
}

cli_status bench_operators(bench *run, const workload *load)
{
    cli_status status = CLI_OK;
    for (int i = 0; i < COUNT_OF(measures) && status == CLI_OK; i++) {
        bench host = {.ctx = run->host};
        operator_job job = {run, measures[i].op, .copies = COPIES},
                     twin = {&host, job.op, .copies = 1};
        if (force_routes(run, i))
            status = time_operator(&job, &twin, load, i);
        tear_down(&twin);
        tear_down(&job);
    }
    voxen_context_reset_routes(run->ctx);
    return status;
}
