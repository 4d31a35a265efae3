/* Pair-GEMM, one patch of channels at a time.
 *
 * A task sums one piece of one offset's list, copying a batch of pairs at a time into dense rows.
 * Long lists are cut into several pieces, by a rule that ignores the thread count, and their
 * partial sums are then added in order.
 */
#include "core/matrix.h"
#include "cpu/panels.h"
#include "cpu/products.h"
#include "cpu/tables.h"

#include <string.h>

enum {
    MAX_PATCH = 256,  /* Channels on each side. */
    BATCH_PAIRS = 96, /* One panel of a batch fits the level-1 cache. */
    MIN_PIECE_PAIRS = 8 * BATCH_PAIRS,
    MAX_SHARES = 64,                /* A piece holds at most one share of all pairs. */
    SHARES_BYTES = 4 * 1024 * 1024, /* Large patches get fewer shares, to fit in this. */
};

/* The sizes of the buffers for a patch of at most these channels. */
typedef struct patch_layout {
    int64_t left_stride;
    int64_t right_stride; /* Of the sums too. */
    size_t sums_bytes;
    size_t worker_bytes; /* Sums, then a batch of each factor. */
    int64_t shares;
} patch_layout;

typedef struct piece {
    int64_t j;
    voxen_span pairs;
    void *partial; /* Null if the piece is its offset's whole list. */
} piece;

typedef struct pair_job {
    const voxen_cpu_kernels *kernels;
    voxen_filter result; /* These three are views of the current patch. */
    voxen_matrix target;
    voxen_matrix query;
    bool accumulate;
    voxen_pair_lists lists; /* Without `starts` if there is no table. */
    const int32_t *counting;
    int64_t prefetch_pace; /* Enough to fetch the next batch while one is multiplied. */
    patch_layout layout;
    piece *pieces;
    int64_t piece_count;
    char *memory;
} pair_job;

static patch_layout plan_patch(const voxen_gemm_shape *shape)
{
    const voxen_dtype real = voxen_wide_dtype(shape->dtype);
    const int64_t size = voxen_element_bytes(real);
    const int64_t left = voxen_min(shape->target_channels, MAX_PATCH);
    patch_layout layout = {
        .left_stride = voxen_spread_stride(left, real),
        .right_stride = voxen_spread_stride(voxen_min(shape->query_channels, MAX_PATCH), real),
    };
    const int64_t sums_bytes = voxen_max(left, 1) * layout.right_stride * size;
    const int64_t batch_bytes = BATCH_PAIRS * (layout.left_stride + layout.right_stride) * size;
    layout.sums_bytes = voxen_aligned((size_t)sums_bytes);
    layout.worker_bytes = layout.sums_bytes + voxen_aligned((size_t)batch_bytes);
    layout.shares = voxen_min(SHARES_BYTES / sums_bytes, MAX_SHARES);
    return layout;
}

static size_t pieces_bytes(int64_t volume, const patch_layout *layout)
{
    return voxen_aligned((size_t)(volume + layout->shares) * sizeof(piece));
}

size_t voxen_cpu_pair_dense_scratch(voxen_context *ctx, const voxen_gemm_shape *shape)
{
    /* A list that is cut holds more than one share, and so has under two pieces per share. */
    const patch_layout layout = plan_patch(shape);
    const int64_t most_shares = voxen_min(
        layout.shares, voxen_ceil_div(shape->query_rows * shape->volume, MIN_PIECE_PAIRS));
    return pieces_bytes(shape->volume, &layout) + 2 * (size_t)most_shares * layout.sums_bytes +
           (size_t)voxen_cpu_of(ctx)->workers.threads * layout.worker_bytes;
}

static voxen_span list_of(const pair_job *job, int64_t j)
{
    const voxen_span rows = {0, job->query.rows};
    return job->lists.starts ? voxen_pairs_in(&job->lists, j, rows) : rows;
}

static bool is_cut(const pair_job *job, const piece *part)
{
    return voxen_length(part->pairs) < voxen_length(list_of(job, part->j));
}

/* Cuts the lists into pieces, and finds memory for those and for the workers. */
static voxen_status plan_pieces(voxen_context *ctx, pair_job *job)
{
    const char *purpose = "the sums of a weight gradient";
    const int64_t volume = job->result.volume;
    job->pieces = voxen_scratch(ctx, pieces_bytes(volume, &job->layout), purpose);
    if (!job->pieces)
        return VOXEN_ERR_MEMORY;
    int64_t total = 0;
    for (int64_t j = 0; j < volume; j++)
        total += voxen_length(list_of(job, j));
    const int64_t longest = voxen_max(voxen_ceil_div(total, job->layout.shares), MIN_PIECE_PAIRS);

    size_t partials = 0;
    for (int64_t j = 0; j < volume; j++) {
        const voxen_span list = list_of(job, j);
        const int64_t count = voxen_max(voxen_ceil_div(voxen_length(list), longest), 1);
        for (int64_t i = 0; i < count; i++) {
            const voxen_span part = voxen_part(voxen_length(list), i, count);
            job->pieces[job->piece_count++] =
                (piece){j, {list.begin + part.begin, list.begin + part.end}, NULL};
        }
        partials += count > 1 ? (size_t)count : 0;
    }

    const size_t workers = (size_t)voxen_workers_for(&voxen_cpu_of(ctx)->workers, job->piece_count);
    const size_t workers_bytes = workers * job->layout.worker_bytes;
    job->memory = voxen_scratch(ctx, workers_bytes + partials * job->layout.sums_bytes, purpose);
    if (!job->memory)
        return VOXEN_ERR_MEMORY;
    char *partial = job->memory + workers_bytes;
    for (int64_t i = 0; i < job->piece_count; i++) {
        if (is_cut(job, &job->pieces[i])) {
            job->pieces[i].partial = partial;
            partial += job->layout.sums_bytes;
        }
    }
    return VOXEN_OK;
}

static voxen_matrix sums_matrix(const pair_job *job, void *sums)
{
    voxen_matrix matrix =
        voxen_host_matrix(sums, job->target.cols, job->query.cols, job->kernels->real);
    matrix.stride = job->layout.right_stride;
    return matrix;
}

static void write_result(const pair_job *job, int64_t j, void *sums)
{
    const voxen_filter result = job->result;
    const voxen_matrix from = sums_matrix(job, sums);
    void *first = voxen_element(result.data, result.dtype, j * result.offset_stride);
    if (result.out_stride == 1 && (result.dtype != VOXEN_F64 || from.dtype == VOXEN_F64)) {
        voxen_matrix to = voxen_host_matrix(first, from.rows, from.cols, result.dtype);
        to.stride = result.in_stride;
        job->kernels->affine(&to, &from,
                             &(voxen_epilogue){.residual = job->accumulate ? &to : NULL});
        return;
    }
    const bool all_f32 = result.dtype == VOXEN_F32 && from.dtype == VOXEN_F32;
    for (int64_t o = 0; o < from.cols; o++) {
        for (int64_t i = 0; i < from.rows; i++) {
            const int64_t at = i * result.in_stride + o * result.out_stride;
            if (all_f32) {
                float *to = (float *)first + at;
                *to = ((const float *)sums)[i * from.stride + o] + (job->accumulate ? *to : 0);
            } else {
                const double old = job->accumulate ? voxen_load(first, result.dtype, at) : 0;
                voxen_store(first, result.dtype, at,
                            voxen_load(sums, from.dtype, i * from.stride + o) + old);
            }
        }
    }
}

/* The rows of `matrix` that some pairs read: those in `list`, or without one the pairs' own. */
static voxen_row_list select_rows(const pair_job *job, voxen_matrix *matrix, const int32_t *list,
                                  voxen_span pairs)
{
    if (list)
        return (voxen_row_list){list + pairs.begin, voxen_length(pairs)};
    if (pairs.end > pairs.begin)
        *matrix = voxen_row_view(matrix, pairs);
    return (voxen_row_list){job->counting, voxen_length(pairs)};
}

static void collect(const pair_job *job, void *to, int64_t stride, voxen_matrix from,
                    const int32_t *list, voxen_span pairs)
{
    const voxen_row_list rows = select_rows(job, &from, list, pairs);
    job->kernels->collect_rows(to, stride, &from, rows);
}

static voxen_upcoming_rows upcoming_rows(const pair_job *job, voxen_matrix from,
                                         const int32_t *list, voxen_span pairs)
{
    const voxen_row_list rows = select_rows(job, &from, list, pairs);
    const int64_t size = voxen_element_bytes(from.dtype);
    return (voxen_upcoming_rows){from.data, from.stride * size, from.cols * size, rows,
                                 job->prefetch_pace};
}

static voxen_span batch_at(const piece *part, int64_t first)
{
    return (voxen_span){first, voxen_min(first + BATCH_PAIRS, part->pairs.end)};
}

static void sum_piece(const void *argument, int64_t task, int32_t worker)
{
    const pair_job *job = argument;
    const piece *part = &job->pieces[task];
    const patch_layout *layout = &job->layout;
    const voxen_dtype real = job->kernels->real;
    const voxen_panels panels = voxen_panels_of(job->kernels, job->query.cols);
    char *memory = job->memory + (size_t)worker * layout->worker_bytes;
    void *sums = part->partial ? part->partial : memory;
    void *left = memory + layout->sums_bytes;
    void *right = voxen_element(left, real, BATCH_PAIRS * layout->left_stride);
    memset(sums, 0, layout->sums_bytes);

    for (voxen_span batch = batch_at(part, part->pairs.begin); batch.end > batch.begin;) {
        collect(job, left, layout->left_stride, job->target, job->lists.target, batch);
        collect(job, right, layout->right_stride, job->query, job->lists.query, batch);
        const voxen_span next = batch_at(part, batch.end);
        voxen_upcoming_rows upcoming[] = {upcoming_rows(job, job->target, job->lists.target, next),
                                          upcoming_rows(job, job->query, job->lists.query, next)};
        for (int64_t p = 0; p < panels.count; p++) {
            const voxen_span cols = voxen_panel_cols(&panels, p);
            job->kernels->pair_panel(&(voxen_pair_panel){
                .sums = voxen_element(sums, real, cols.begin),
                .sums_stride = layout->right_stride,
                .sums_rows = job->target.cols,
                .left = left,
                .left_stride = layout->left_stride,
                .right = voxen_element(right, real, cols.begin),
                .right_stride = layout->right_stride,
                .pairs = voxen_length(batch),
                .vectors = (int32_t)(voxen_length(cols) / panels.lanes),
                .upcoming = upcoming,
            });
        }
        batch = next;
    }
    if (!part->partial)
        write_result(job, part->j, sums);
}

/* The first piece of each list that was cut gathers the others. */
static void join_pieces(const void *argument, int64_t task, int32_t worker)
{
    (void)worker;
    const pair_job *job = argument;
    const piece *first = &job->pieces[task];
    if (!first->partial || (task > 0 && first[-1].j == first->j))
        return;
    const voxen_matrix total = sums_matrix(job, first->partial);
    for (int64_t i = task + 1; i < job->piece_count && job->pieces[i].j == first->j; i++) {
        const voxen_matrix partial = sums_matrix(job, job->pieces[i].partial);
        job->kernels->affine(&total, &partial, &(voxen_epilogue){.residual = &total});
    }
    write_result(job, first->j, first->partial);
}

voxen_status voxen_cpu_pair_dense(voxen_context *ctx, const voxen_filter *result,
                                  const voxen_matrix *target, const voxen_matrix *query,
                                  const voxen_table *table, bool accumulate)
{
    const voxen_gemm_shape shape = voxen_pair_shape(result, target, query);
    pair_job job = {
        .kernels = voxen_cpu_kernels_for(ctx, query->dtype),
        .result = *result,
        .query = *query,
        .accumulate = accumulate,
        .lists = table ? voxen_pair_lists_of(table) : (voxen_pair_lists){0},
        .counting = voxen_cpu_of(ctx)->counting,
        .layout = plan_patch(&shape),
    };
    VOXEN_TRY(plan_pieces(ctx, &job));
    voxen_count_route(ctx, voxen_cpu_route(ctx));

    for (int64_t i = 0; i < target->cols; i += MAX_PATCH) {
        for (int64_t o = 0; o < query->cols; o += MAX_PATCH) {
            job.target = voxen_columns(target, i, voxen_min(target->cols - i, MAX_PATCH));
            job.query = voxen_columns(query, o, voxen_min(query->cols - o, MAX_PATCH));
            job.result.data = voxen_element(result->data, result->dtype,
                                            i * result->in_stride + o * result->out_stride);
            const int64_t tiles = voxen_ceil_div(job.target.cols, VOXEN_MAX_TILE_ROWS) *
                                  voxen_panels_of(job.kernels, job.query.cols).count;
            job.prefetch_pace = voxen_ceil_div(VOXEN_PAIRS_PER_PREFETCH, tiles);
            voxen_cpu_run(ctx, sum_piece, &job, job.piece_count);
            if (job.piece_count > result->volume)
                voxen_cpu_run(ctx, join_pieces, &job, job.piece_count);
        }
    }
    return VOXEN_OK;
}
