/* Finding how much memory a runner needs, by running its most demanding frames. */
#include "core/matrix.h"
#include "net/runner/idle.h"
#include "net/runner/runner.h"

#include <math.h>
#include <stdlib.h>

/* Frames in which no two points ever share a voxel, by distance and by batch index, keep every
 * level full. A solid block has the most neighbours. A padded frame is the same whatever it holds.
 */
typedef enum probe { SCATTERED, APART, SOLID, PADDED, PROBE_COUNT } probe;

static void put(const voxen_matrix *sites, int64_t index, int64_t value)
{
    if (sites->dtype == VOXEN_I32)
        ((int32_t *)sites->data)[index] = (int32_t)value;
    else
        ((double *)sites->data)[index] = (double)value;
}

static void lay_out_probe(const voxen_matrix *sites, const voxen_pyramid *pyramid, probe kind)
{
    const int32_t dims = (int32_t)sites->cols - 1;
    const int64_t side = (int64_t)ceil(pow((double)sites->rows, 1.0 / dims)) + 1;
    for (int32_t axis = 0; axis < dims; axis++) {
        int64_t spacing = 1, period = 1;
        for (int32_t level = 0; kind == SCATTERED && level < pyramid->levels; level++)
            spacing = (int64_t)fmin((double)spacing * pyramid->strides[level * dims + axis],
                                    INT32_MAX / (double)side);
        for (int32_t earlier = 0; earlier < axis; earlier++)
            period *= side;
        for (int64_t row = 0; row < sites->rows; row++) {
            const int64_t site = row * sites->cols;
            put(sites, site, kind == APART ? row : 0);
            put(sites, site + 1 + axis, kind == APART ? 0 : row / period % side * spacing);
        }
    }
}

/* `values` is zeroed host memory for the features or the scores of every point, in f64. */
static voxen_status run_probe(voxen_runner *runner, probe kind, const voxen_matrix *sites,
                              void *values)
{
    voxen_context *ctx = runner->inner;
    const voxen_vertex *input = voxen_input_of(runner->net);
    const int64_t points =
        sites->rows < runner->limits.max_points ? sites->rows : runner->limits.max_points;
    lay_out_probe(sites, &input->pyramid, kind);
    voxen_matrix stand_ins, coordinates = *sites;
    coordinates.rows = points;
    VOXEN_TRY(
        voxen_scratch_matrix(ctx, &stand_ins, sites->rows, sites->cols, sites->dtype, "a frame"));
    VOXEN_TRY(voxen_matrix_copy(ctx, &stand_ins, sites));
    const voxen_matrix features =
        voxen_host_matrix(values, points, input->layer.result.channels, VOXEN_F64);
    VOXEN_TRY(voxen_runner_take_points(runner, &coordinates, &features));
    VOXEN_TRY(voxen_runner_forward(runner, &stand_ins, true));
    const voxen_tensor *output = voxen_run_output(runner->run, 0);
    const voxen_matrix scores = voxen_host_matrix(values, points, output->features.cols, VOXEN_F64);
    return output->map == runner->input.map ? voxen_runner_write_scores(runner, &scores, points)
                                            : VOXEN_OK;
}

static size_t larger(size_t a, size_t b)
{
    return a > b ? a : b;
}

typedef struct needs {
    size_t peaks[PROBE_COUNT];
    size_t transients;
} needs;

static voxen_status measure(voxen_context *ctx, voxen_runner *runner, needs *found)
{
    const voxen_net *net = runner->net;
    voxen_context *inner = runner->inner;
    const int64_t rows = runner->limits.max_rows, cols = 1 + net->dims;
    const int64_t channels = (int64_t)voxen_input_of(net)->layer.result.channels +
                             net->vertices[net->outputs[0]]->layer.result.channels;
    void *memory = voxen_host_allocate(ctx, (size_t)(rows * cols), sizeof(double), "a frame");
    void *values = voxen_host_allocate(ctx, (size_t)(rows * channels), sizeof(double), "a frame");
    const voxen_matrix sites = voxen_host_matrix(
        memory, rows, cols, voxen_input_of(net)->layer.takes_field ? VOXEN_F64 : VOXEN_I32);
    voxen_status status = memory && values ? VOXEN_OK : VOXEN_ERR_MEMORY;
    for (probe kind = 0; status == VOXEN_OK && kind < PROBE_COUNT; kind++) {
        runner->arena.reach = 0;
        status = voxen_runner_pass_on(
            ctx, runner,
            VOXEN_CALL(inner, kind == PADDED ? voxen_runner_probe_padded(runner)
                                             : run_probe(runner, kind, &sites, values)));
        found->peaks[kind] = runner->arena.reach;
        found->transients = larger(found->transients, runner->transients.asked);
        voxen_runner_drop_frame(runner);
    }
    free(memory);
    free(values);
    return status;
}

voxen_status voxen_runner_reserve(voxen_context *ctx, voxen_runner *runner)
{
    const voxen_primitives *real = runner->inner->primitives, idle = voxen_idle_primitives(real);
    /* A GPU's probes are quick, and load the kernels that the first frame would wait for. */
    runner->inner->primitives = ctx->backend == VOXEN_BACKEND_CUDA ? real : &idle;
    needs found = {0};
    const voxen_status status = measure(ctx, runner, &found);
    runner->inner->primitives = real;
    VOXEN_TRY(status);

    /* Frames of other sizes recycle their activations in other ways. */
    const size_t transients = 2 * found.transients;
    runner->transients.memory = voxen_host_allocate(ctx, transients, 1, "a runner");
    if (!runner->transients.memory)
        return VOXEN_ERR_MEMORY;
    runner->transients.bytes = transients;

    /* A frame can be solid in places and scattered in others, so it gets the room of both. A padded
     * one with room for fewer points leaves other gaps. */
    const size_t *peaks = found.peaks;
    const size_t ordinary = larger(peaks[SCATTERED], peaks[APART]) + peaks[SOLID];
    return voxen_arena_reserve(&runner->arena,
                               larger(ordinary, peaks[PADDED] + peaks[PADDED] / 2) +
                                   voxen_sensor_bytes(&runner->sensor, runner->net) +
                                   runner->arena.part_capacity * VOXEN_ALIGNMENT);
}
