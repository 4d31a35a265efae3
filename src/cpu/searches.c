/* Neighbours and farthest points, in a box tree. */
#include "core/nearest.h"
#include "cpu/cpu.h"

enum { STAGE_COST = 16, QUERY_COST = 1024 };

static void stage_chunk(const void *stage, voxen_span indices, int64_t chunk)
{
    (void)chunk;
    for (int64_t index = indices.begin; index < indices.end; index++)
        voxen_work_on_tree(stage, (int32_t)index);
}

static voxen_status run_stage(voxen_context *ctx, const voxen_tree_stage *stage, int64_t count)
{
    voxen_cpu_run_chunks(ctx, stage_chunk, stage, count, STAGE_COST);
    return VOXEN_OK;
}

typedef struct search_task {
    const voxen_search_job *job;
    voxen_box_tree tree;
} search_task;

static void query_chunk(const void *argument, voxen_span queries, int64_t chunk)
{
    (void)chunk;
    const search_task *task = argument;
    for (int64_t number = queries.begin; number < queries.end; number++)
        voxen_answer_query(task->job, &task->tree, number);
}

voxen_status voxen_cpu_find_neighbours(voxen_context *ctx, const voxen_search_job *job)
{
    search_task task = {.job = job};
    VOXEN_TRY(voxen_build_box_tree(ctx, &task.tree, &job->points, &job->queries, run_stage));
    voxen_cpu_run_chunks(ctx, query_chunk, &task, job->rows.rows, QUERY_COST);
    return VOXEN_OK;
}

typedef struct sampling_task {
    const voxen_sampling_job *job;
    voxen_box_tree tree;
    float *distances;
    uint64_t *farthest; /* Item b has its bucket i at b + i, since two may share one. */
} sampling_task;

/* Returns the row of the next sample. */
static int32_t meet_sample(const sampling_task *task, int64_t item, int32_t row, bool is_first)
{
    const voxen_box_tree *tree = &task->tree;
    const voxen_tree_point sample = voxen_point_of(&task->job->points, row);
    const int64_t first = tree->curves[0].starts[item], end = tree->curves[0].starts[item + 1];
    uint64_t best = 0;
    for (int64_t bucket = first / VOXEN_BUCKET_POINTS; bucket * VOXEN_BUCKET_POINTS < end;
         bucket++) {
        uint64_t *farthest = &task->farthest[item + bucket];
        if (is_first ||
            voxen_reaches_bucket(&tree->boxes[VOXEN_BUCKET_LEVEL][bucket], &sample, *farthest)) {
            *farthest = 0;
            for (int64_t place = voxen_max(bucket * VOXEN_BUCKET_POINTS, first);
                 place < voxen_min((bucket + 1) * VOXEN_BUCKET_POINTS, end); place++) {
                const uint64_t key = voxen_meet_sample(&task->distances[place],
                                                       &tree->points[place], &sample, is_first);
                *farthest = key > *farthest ? key : *farthest;
            }
        }
        best = *farthest > best ? *farthest : best;
    }
    return voxen_row_of_key(best);
}

static void sample_item(const void *argument, int64_t item, int32_t worker)
{
    (void)worker;
    const sampling_task *task = argument;
    const int32_t *starts = task->job->sample_starts + item;
    int32_t row = task->tree.curves[0].starts[item];
    for (int32_t sample = starts[0]; sample < starts[1]; sample++) {
        task->job->rows[sample] = row;
        row = meet_sample(task, item, row, sample == starts[0]);
    }
}

voxen_status voxen_cpu_sample_farthest(voxen_context *ctx, const voxen_sampling_job *job)
{
    sampling_task task = {.job = job};
    VOXEN_TRY(voxen_build_box_tree(ctx, &task.tree, &job->points, NULL, run_stage));
    const int64_t items = task.tree.curves[0].items;
    const int64_t buckets = items + task.tree.counts[1 + VOXEN_BUCKET_LEVEL];
    task.distances = voxen_scratch(ctx, (size_t)task.tree.counts[0] * sizeof(float), "distances");
    task.farthest = voxen_scratch(ctx, (size_t)buckets * sizeof(uint64_t), "distances");
    if (!task.distances || !task.farthest)
        return VOXEN_ERR_MEMORY;
    voxen_cpu_run(ctx, sample_item, &task, items);
    return VOXEN_OK;
}
