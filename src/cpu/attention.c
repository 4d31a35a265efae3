/* Attention. Each head's rows are first laid out in their order, rotated and widened, and results
 * take the same way back. */
#include "cpu/cpu.h"

enum { MAX_PAIRS = VOXEN_MAX_HEAD_WIDTH / 2 };

typedef struct move_task {
    const voxen_cpu_kernels *kernels;
    const voxen_attention_job *job;
    const voxen_matrix *rows;
    voxen_matrix heads; /* [heads * places, width] */
    bool rotates, goes_back;
    double frequencies[MAX_PAIRS];
} move_task;

static voxen_matrix head_at(const move_task *task, int32_t head, int64_t place)
{
    const int64_t row = head * task->rows->rows + place;
    return voxen_row_view(&task->heads, (voxen_span){row, row + 1});
}

static void rotate_place(const move_task *task, int32_t place, int64_t row)
{
    const int32_t pairs = (int32_t)task->heads.cols / VOXEN_ROTARY_AXES / 2;
    double cosines[MAX_PAIRS], sines[MAX_PAIRS];
    for (int32_t i = 0; i < VOXEN_ROTARY_AXES * pairs; i++) {
        const double angle =
            voxen_position(&task->job->rotation, row, i / pairs) * task->frequencies[i % pairs];
        cosines[i] = cos(angle), sines[i] = task->goes_back ? -sin(angle) : sin(angle);
    }
    for (int32_t head = 0; head < task->job->heads; head++)
        task->kernels->rotate_head(head_at(task, head, place).data, cosines, sines, pairs);
}

static void move_chunk(const void *argument, voxen_span places, int64_t chunk)
{
    (void)chunk;
    const move_task *task = argument;
    const int64_t width = task->heads.cols;
    for (int32_t place = (int32_t)places.begin; place < places.end; place++) {
        const int64_t row = voxen_row_at(&task->job->patches, place);
        /* Both views have a row for each head. */
        voxen_matrix given = voxen_row_view(task->rows, (voxen_span){row, row + 1});
        voxen_matrix laid = head_at(task, 0, place);
        given.rows = laid.rows = task->job->heads;
        given.cols = given.stride = width;
        laid.stride = task->rows->rows * width;
        if (!task->goes_back)
            task->kernels->affine(&laid, &given, &(voxen_epilogue){0});
        if (task->rotates)
            rotate_place(task, place, row);
        if (task->goes_back)
            task->kernels->affine(&given, &laid, &(voxen_epilogue){0});
    }
}

static void move_heads(voxen_context *ctx, const voxen_attention_job *job, const voxen_matrix *rows,
                       void *heads, bool rotates, bool goes_back)
{
    move_task task = {voxen_cpu_kernels_for(ctx, rows->dtype), job, rows,
                      .rotates = rotates && job->rotation.positions.cols > 0,
                      .goes_back = goes_back};
    task.heads = voxen_host_matrix(heads, job->heads * rows->rows, rows->cols / job->heads,
                                   task.kernels->real);
    const int32_t pairs = task.rotates ? (int32_t)task.heads.cols / VOXEN_ROTARY_AXES / 2 : 0;
    for (int32_t i = 0; i < pairs; i++)
        task.frequencies[i] = pow(job->rotation.base, -(double)i / pairs);
    voxen_cpu_run_chunks(ctx, move_chunk, &task, rows->rows, rows->cols);
}

static voxen_status take_heads(voxen_context *ctx, void **heads, const voxen_matrix *like)
{
    voxen_matrix matrix;
    VOXEN_TRY(voxen_scratch_matrix(ctx, &matrix, like->rows, like->cols,
                                   voxen_wide_dtype(like->dtype), "heads"));
    *heads = matrix.data;
    return VOXEN_OK;
}

static voxen_status lay_out(voxen_context *ctx, const voxen_attention_job *job, void **heads,
                            const voxen_matrix *rows, bool rotates)
{
    VOXEN_TRY(take_heads(ctx, heads, rows));
    move_heads(ctx, job, rows, *heads, rotates, false);
    return VOXEN_OK;
}

typedef struct tile_task {
    const voxen_laid_heads *heads;
    voxen_tile_kernel *kernel;
    bool of_keys;
    int32_t tile_size;
    int64_t tiles;
} tile_task;

static void run_tile(const void *argument, int64_t index, int32_t worker)
{
    (void)worker;
    const tile_task *task = argument;
    const voxen_patch_tile tile = voxen_find_tile(&task->heads->job->patches, task->of_keys,
                                                  index % task->tiles, task->tile_size);
    if (tile.first < tile.end)
        task->kernel(task->heads, (int32_t)(index / task->tiles), &tile);
}

static void run_tiles(voxen_context *ctx, const voxen_laid_heads *heads, voxen_tile_kernel *kernel,
                      bool of_keys)
{
    const voxen_attention_job *job = heads->job;
    const int32_t size = voxen_cpu_kernels_for(ctx, job->out->dtype)->attention_tile;
    const tile_task task = {
        heads, kernel, of_keys, size,
        voxen_tiles_before(job->inputs[of_keys ? VOXEN_KEYS : VOXEN_QUERIES].rows,
                           job->patches.segments, job->patches.size, size)};
    voxen_cpu_run(ctx, run_tile, &task, task.tiles * job->heads);
}

static voxen_status differentiate(voxen_context *ctx, voxen_laid_heads *heads)
{
    const voxen_attention_job *job = heads->job;
    const voxen_cpu_kernels *kernels = voxen_cpu_kernels_for(ctx, job->out->dtype);
    VOXEN_TRY(lay_out(ctx, job, &heads->out, job->out, false));
    VOXEN_TRY(lay_out(ctx, job, &heads->grad_out, job->grad_out, false));
    VOXEN_TRY(lay_out(ctx, job, &heads->log_sums, job->log_sums, false));
    VOXEN_TRY(take_heads(ctx, &heads->mean_slopes, job->log_sums));
    for (int i = 0; i < VOXEN_ATTENTION_INPUTS; i++)
        VOXEN_TRY(take_heads(ctx, &heads->gradients[i], &job->inputs[i]));
    run_tiles(ctx, heads, kernels->differentiate_queries, false);
    run_tiles(ctx, heads, kernels->differentiate_keys, true);
    for (int i = 0; i < VOXEN_ATTENTION_INPUTS; i++)
        move_heads(ctx, job, &job->gradients[i], heads->gradients[i], i != VOXEN_VALUES, true);
    return VOXEN_OK;
}

voxen_status voxen_cpu_attend(voxen_context *ctx, const voxen_attention_job *job)
{
    voxen_laid_heads heads = {job, .width = (int32_t)(job->out->cols / job->heads)};
    for (int i = 0; i < VOXEN_ATTENTION_INPUTS; i++)
        VOXEN_TRY(lay_out(ctx, job, &heads.inputs[i], &job->inputs[i], i != VOXEN_VALUES));
    if (job->grad_out)
        return differentiate(ctx, &heads);
    VOXEN_TRY(take_heads(ctx, &heads.out, job->out));
    if (job->log_sums)
        VOXEN_TRY(take_heads(ctx, &heads.log_sums, job->log_sums));
    run_tiles(ctx, &heads, voxen_cpu_kernels_for(ctx, job->out->dtype)->attend, false);
    move_heads(ctx, job, job->out, heads.out, false, true);
    if (job->log_sums)
        move_heads(ctx, job, job->log_sums, heads.log_sums, false, true);
    return VOXEN_OK;
}
