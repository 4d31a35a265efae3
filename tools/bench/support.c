/* Memory, checks, clocks and reports for the benchmarks. */
#include "bench.h"

#include <math.h>
#include <stdlib.h>
#include <unistd.h>

enum { GPU_ROUNDS = 9, CPU_ROUNDS = 3, VALUE_STEPS = 128, REST_MICROSECONDS = 20000 };

cli_status bench_allocate(bench *run, voxen_matrix *matrix, int64_t rows, int64_t cols,
                          voxen_dtype dtype)
{
    if (run->owned_count == MAX_OWNED)
        return cli_fail("the benchmark holds too many matrices");
    CLI_TRY_ENGINE(run->ctx, voxen_matrix_allocate(run->ctx, matrix, rows, cols, dtype));
    run->owned[run->owned_count++] = *matrix;
    return CLI_OK;
}

cli_status bench_copy(bench *run, voxen_matrix *copy, const voxen_matrix *from, voxen_dtype dtype)
{
    CLI_TRY(bench_allocate(run, copy, from->rows, from->cols, dtype));
    return cli_check(run->ctx, voxen_matrix_copy(run->ctx, copy, from));
}

void bench_free(bench *run, int owned_count)
{
    while (run->owned_count > owned_count)
        voxen_matrix_free(run->ctx, &run->owned[--run->owned_count]);
}

float *bench_random_values(int64_t count, uint64_t seed)
{
    float *values = cli_array(count, sizeof *values);
    random_source random = random_start(seed, 0);
    for (int64_t i = 0; values && i < count; i++)
        values[i] =
            (float)(2 * (int)(random_bits(&random) % VALUE_STEPS) + 1 - VALUE_STEPS) / VALUE_STEPS;
    return values;
}

float *bench_download(const bench *run, const voxen_matrix *matrix)
{
    float *values = cli_array(matrix->rows * matrix->cols, sizeof *values);
    voxen_matrix host = voxen_host_matrix(values, matrix->rows, matrix->cols, VOXEN_F32);
    if (values && voxen_matrix_copy(run->ctx, &host, matrix) == VOXEN_OK)
        return values;
    cli_complain("%s", values ? voxen_context_error(run->ctx) : "out of memory");
    free(values);
    return NULL;
}

void deviation_add(deviation *total, double got, double want)
{
    total->error_squares += (got - want) * (got - want);
    total->squares += want * want;
}

cli_status bench_check(const bench *run, voxen_dtype dtype, const char *what, deviation total,
                       double roundings)
{
    /* In f32 the long sums, not the last rounding, make the error. */
    double precision = dtype == VOXEN_F16 || (dtype == VOXEN_F32 && run->allows_tf32) ? 0x1p-11
                       : dtype == VOXEN_BF16                                          ? 0x1p-8
                                                                                      : 0x1p-17;
    double error = sqrt(total.error_squares / total.squares);
    if (error <= roundings * precision)
        return CLI_OK;
    return cli_fail("%s is wrong, so it is not timed: its relative error is %.2g, above %.2g", what,
                    error, roundings * precision);
}

/* `queueing` is how long the host took to queue the previous round, and is updated. */
static cli_status time_round(const bench *run, double *seconds, double *queueing, timed_work work,
                             bool wall)
{
    voxen_context *ctx = run->ctx;
    if (work.prepare)
        CLI_TRY(work.prepare(work.state));
    CLI_TRY_ENGINE(ctx, voxen_context_synchronize(ctx));
    if (!wall)
        CLI_TRY_ENGINE(ctx, voxen_timer_start(ctx, fmin(2 * *queueing + 2e-4, 0.05)));
    double started = cli_seconds();
    for (int i = 0; i < work.calls; i++) {
        CLI_TRY(work.call(work.state, i));
        if (wall)
            CLI_TRY_ENGINE(ctx, voxen_context_synchronize(ctx));
    }
    *seconds = *queueing = cli_seconds() - started;
    if (!wall)
        CLI_TRY_ENGINE(ctx, voxen_timer_stop(ctx, seconds));
    *seconds /= work.calls;
    return CLI_OK;
}

static cli_status time_rounds(const bench *run, double *seconds, timed_work work, bool wall)
{
    bool on_gpu = voxen_context_backend(run->ctx) == VOXEN_BACKEND_CUDA;
    int rounds = on_gpu ? GPU_ROUNDS : CPU_ROUNDS;
    double times[GPU_ROUNDS], queueing = 0;
    usleep(REST_MICROSECONDS); /* Sustained load lowers a GPU's clock. */
    CLI_TRY(time_round(run, &times[0], &queueing, work, wall));
    for (int i = 0; i < rounds; i++)
        CLI_TRY(time_round(run, &times[i], &queueing, work, wall));
    qsort(times, (size_t)rounds, sizeof *times, cli_compare_doubles);
    *seconds = times[rounds / 2];
    return CLI_OK;
}

cli_status bench_device_time(const bench *run, double *seconds, timed_work work)
{
    return time_rounds(run, seconds, work, false);
}

cli_status bench_wall_time(const bench *run, double *seconds, timed_work work)
{
    return time_rounds(run, seconds, work, true);
}

double bench_floor(const bench *run, cost work)
{
    return fmax(work.flops / run->flop_rate, work.bytes / run->byte_rate);
}

static json_t *or_null(double value)
{
    return value > 0 ? json_real(value) : json_null();
}

cli_status bench_report(const bench *run, result figures)
{
    double time = 1e6 * figures.seconds, floor_time = 1e6 * figures.floor_seconds;
    double mebibytes = (double)figures.peak_bytes / (1 << 20);
    if (run->results) {
        json_t *entry = json_pack("{ss ss so sf so so}", "measure", figures.measure, "workload",
                                  figures.workload, "channels",
                                  figures.channels ? json_integer(figures.channels) : json_null(),
                                  "microseconds", time, "floor_microseconds", or_null(floor_time),
                                  "peak_mib", or_null(mebibytes));
        return json_array_append_new(run->results, entry) == 0 ? CLI_OK : cli_no_memory();
    }
    printf("%-30s %-10s", figures.measure, figures.workload);
    printf(" %8.0d", figures.channels); /* Prints no digit for zero. */
    printf(" %12.1f", time);
    if (floor_time > 0)
        printf(" %12.1f %7.1f", floor_time, time / floor_time);
    else if (mebibytes > 0)
        printf(" %12s %7s", "", "");
    if (mebibytes > 0)
        printf(" %9.0f", mebibytes);
    putchar('\n');
    fflush(stdout);
    return CLI_OK;
}
