/* Orders by a radix sort, one to a thread. */
#include "cpu/cpu.h"

#include <string.h>

enum { COLUMNS = VOXEN_CURVE_COLUMNS, DIGIT_BITS = 11, DIGITS = 1 << DIGIT_BITS };

voxen_status voxen_cpu_measure_extent(voxen_context *ctx, voxen_extent *extent,
                                      const voxen_coord_set *set)
{
    (void)ctx;
    voxen_extent found;
    memcpy(found.lowest, set->coords, sizeof found.lowest);
    memcpy(found.highest, set->coords, sizeof found.highest);
    for (int64_t row = 1; row < set->host.rows; row++) {
        for (int col = 0; col < COLUMNS; col++) {
            const int32_t value = set->coords[row * COLUMNS + col];
            found.lowest[col] = value < found.lowest[col] ? value : found.lowest[col];
            found.highest[col] = value > found.highest[col] ? value : found.highest[col];
        }
    }
    *extent = found;
    return VOXEN_OK;
}

typedef struct code_task {
    uint32_t *words;
    const voxen_curve_job *job;
} code_task;

static void code_chunk(const void *argument, voxen_span rows, int64_t chunk)
{
    (void)chunk;
    const code_task *task = argument;
    for (int64_t row = rows.begin; row < rows.end; row++) {
        const uint64_t code = voxen_curve_code(task->job, row);
        task->words[2 * row] = (uint32_t)code;
        task->words[2 * row + 1] = (uint32_t)(code >> 32);
    }
}

voxen_status voxen_cpu_write_codes(voxen_context *ctx, uint32_t *words, const voxen_curve_job *job)
{
    voxen_cpu_run_chunks(ctx, code_chunk, &(code_task){words, job}, job->rows,
                         voxen_code_bits(job));
    return VOXEN_OK;
}

typedef struct coded_row {
    uint64_t code;
    int32_t row;
} coded_row;

typedef struct sort_task {
    const voxen_curve_job *jobs;
    coded_row *lists[VOXEN_MAX_SORTED_TOGETHER]; /* Each has room for its rows twice. */
} sort_task;

static void sort_by_digit(coded_row *to, const coded_row *from, int32_t count, int32_t shift)
{
    int32_t next[DIGITS + 1] = {0};
    for (int32_t i = 0; i < count; i++)
        next[1 + (from[i].code >> shift) % DIGITS]++;
    for (int digit = 1; digit < DIGITS; digit++)
        next[digit] += next[digit - 1];
    for (int32_t i = 0; i < count; i++)
        to[next[(from[i].code >> shift) % DIGITS]++] = from[i];
}

static void sort_job(const void *argument, int64_t index, int32_t worker)
{
    (void)worker;
    const sort_task *task = argument;
    const voxen_curve_job *job = &task->jobs[index];
    coded_row *list = task->lists[index], *spare = list + job->rows;
    for (int32_t row = 0; row < job->rows; row++)
        list[row] = (coded_row){voxen_curve_code(job, row), row};
    for (int32_t shift = 0; shift < voxen_code_bits(job); shift += DIGIT_BITS) {
        coded_row *sorted = spare;
        sort_by_digit(sorted, list, job->rows, shift);
        spare = list, list = sorted;
    }
    int32_t item = 0;
    for (int32_t place = 0; place < job->rows; place++) {
        job->order[place] = list[place].row;
        while ((uint64_t)item <= list[place].code >> VOXEN_CURVE_AXES * job->depth)
            job->starts[item++] = place;
    }
    while (item <= job->items)
        job->starts[item++] = job->rows;
}

voxen_status voxen_cpu_sort_along_curves(voxen_context *ctx, const voxen_curve_job *jobs,
                                         int32_t count)
{
    sort_task task = {.jobs = jobs};
    for (int32_t i = 0; i < count; i++) {
        task.lists[i] = voxen_scratch(ctx, 2 * (size_t)jobs[i].rows * sizeof(coded_row), "codes");
        if (!task.lists[i])
            return VOXEN_ERR_MEMORY;
    }
    voxen_cpu_run(ctx, sort_job, &task, count);
    return VOXEN_OK;
}
