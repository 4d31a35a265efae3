/* Lists of rows: building them, and reducing over them. */
#include "cpu/cpu.h"
#include "cpu/lists.h"

#include <string.h>

/* A counting sort. Filling each segment from its end leaves `starts` at the beginnings. */
voxen_status voxen_cpu_build_segments(voxen_context *ctx, const voxen_segments *segments)
{
    (void)ctx;
    int32_t *starts = segments->starts;
    const int32_t *owner = segments->owner;
    memset(starts, 0, (size_t)(segments->count + 1) * sizeof *starts);
    for (int64_t row = 0; row < segments->size; row++)
        if ((uint32_t)owner[row] < segments->count)
            starts[owner[row]]++;
    for (int64_t segment = 0; segment < segments->count; segment++)
        starts[segment + 1] += starts[segment];
    for (int64_t row = segments->size - 1; row >= 0; row--)
        if ((uint32_t)owner[row] < segments->count)
            segments->members[--starts[owner[row]]] = (int32_t)row;
    return VOXEN_OK;
}

typedef struct list_task {
    const voxen_cpu_kernels *kernels;
    const voxen_list_job *job;
} list_task;

static void reduce_chunk(const void *argument, voxen_span lists, int64_t chunk)
{
    (void)chunk;
    const list_task *task = argument;
    task->kernels->reduce_lists(task->job, lists);
}

voxen_status voxen_cpu_reduce_lists(voxen_context *ctx, const voxen_list_job *job)
{
    /* A list can hold millions of rows, too many for a running sum in f32. */
    const voxen_lists *lists = job->lists;
    const bool can_be_long = lists->form != VOXEN_LISTS_ROWS;
    const list_task task = {voxen_cpu_kernels_for(ctx, can_be_long ? VOXEN_F64 : job->in->dtype),
                            job};
    const int64_t rows_read = 1 + lists->size / lists->count;
    voxen_cpu_run_chunks(ctx, reduce_chunk, &task, lists->count, rows_read * job->out->cols);
    return VOXEN_OK;
}

static int32_t survey(const voxen_lists *lists, voxen_list list, bool first_tag)
{
    if (!first_tag && lists->form == VOXEN_LISTS_SORTED)
        return (int32_t)list.length;
    int32_t present = 0;
    for (int64_t place = 0; place < list.length; place++) {
        const int64_t entry = voxen_entry_at(lists, list, place);
        present += voxen_entry_row(lists, entry) >= 0;
        if (first_tag && present)
            return voxen_entry_tag(lists, entry);
    }
    return first_tag ? -1 : present;
}

voxen_status voxen_cpu_survey_lists(voxen_context *ctx, int32_t *marks, const voxen_lists *lists,
                                    bool first_tags)
{
    (void)ctx;
    for (int64_t list = 0; list < lists->count; list++)
        marks[list] = survey(lists, voxen_list_at(lists, list), first_tags);
    return VOXEN_OK;
}

voxen_status voxen_cpu_agree_labels(voxen_context *ctx, const voxen_matrix *out,
                                    const voxen_matrix *in, const voxen_lists *lists,
                                    int32_t otherwise)
{
    (void)ctx;
    const int32_t *labels = in->data;
    for (int64_t list = 0; list < lists->count; list++) {
        const int32_t *member = lists->members + lists->starts[list];
        const int32_t *end = lists->members + lists->starts[list + 1];
        const int32_t first = member < end ? labels[*member * in->stride] : otherwise;
        while (member < end && labels[*member * in->stride] == first)
            member++;
        ((int32_t *)out->data)[list * out->stride] = member == end ? first : otherwise;
    }
    return VOXEN_OK;
}
