/* Lists of rows: building them, and reducing over them. */
#include "ref/ref.h"

#include <math.h>
#include <stdlib.h>

static int compare_keys(const void *left, const void *right)
{
    const int64_t a = *(const int64_t *)left;
    const int64_t b = *(const int64_t *)right;
    return (a > b) - (a < b);
}

voxen_status voxen_ref_build_segments(voxen_context *ctx, const voxen_segments *segments)
{
    const int64_t size = segments->size;
    int64_t *keys = voxen_scratch(ctx, (size_t)size * sizeof *keys, "sorting segments");
    if (!keys)
        return VOXEN_ERR_MEMORY;
    for (int64_t row = 0; row < size; row++)
        keys[row] =
            (segments->owner[row] < 0 ? segments->count : segments->owner[row]) * size + row;
    qsort(keys, (size_t)size, sizeof *keys, compare_keys);

    int32_t next = 0;
    for (int64_t segment = 0; segment < segments->count; segment++) {
        segments->starts[segment] = next;
        for (; next < size && keys[next] / size == segment; next++)
            segments->members[next] = (int32_t)(keys[next] % size);
    }
    segments->starts[segments->count] = next;
    return VOXEN_OK;
}

typedef struct entry {
    int64_t number, row;
    int32_t tag;
} entry;

static int64_t length_of(const voxen_lists *lists, int64_t list)
{
    if (lists->form == VOXEN_LISTS_SORTED)
        return lists->starts[list + 1] - lists->starts[list];
    return lists->width;
}

static entry entry_of(const voxen_lists *lists, int64_t list, int64_t place)
{
    const int64_t number = lists->form == VOXEN_LISTS_SORTED
                               ? lists->members[lists->starts[list] + place]
                               : list * lists->width + place;
    const int64_t row = lists->rows ? lists->rows[number] : number / lists->width;
    return (entry){number, row,
                   (int32_t)(lists->tags_are_columns ? number % lists->width : number)};
}

static double term_of(const voxen_list_job *job, int64_t list, entry at, int64_t col)
{
    double term = voxen_ref_get(job->in, at.row, col);
    if (job->lists->weights)
        term *= voxen_load(job->lists->weights, job->lists->weight_dtype, at.number);
    if (job->factors)
        term *= voxen_ref_get(job->factors, at.row, col);
    if (job->divisors)
        term /= job->divisors[at.row];
    if (job->chosen && job->chosen[at.row * job->chosen_cols + col % job->chosen_cols] != at.tag)
        return 0;
    if (job->peaks &&
        voxen_ref_get(job->candidates, list, col) != voxen_ref_get(job->peaks, at.row, col))
        return 0;
    return term;
}

static void reduce_element(const voxen_list_job *job, int64_t list, int64_t col)
{
    const bool adds = job->reduction == VOXEN_REDUCE_SUM || job->reduction == VOXEN_REDUCE_MEAN;
    long double result = 0;
    int64_t count = 0;
    int32_t winner = -1;
    for (int64_t place = 0; place < length_of(job->lists, list); place++) {
        const entry at = entry_of(job->lists, list, place);
        if (at.row < 0)
            continue;
        const double term = term_of(job, list, at, col);
        const bool exceeds = isnan(term) ? !isnan(result) : term > result;
        if (count++ == 0 || (job->reduction == VOXEN_REDUCE_MAX && exceeds)) {
            result = term;
            winner = at.tag;
        } else if (adds) {
            result += term;
        }
    }
    if (job->reduction == VOXEN_REDUCE_MEAN && count > 0)
        result /= count;
    voxen_ref_set(job->out, list, col, (double)result);
    if (job->winners)
        job->winners[list * job->out->cols + col] = winner;
}

voxen_status voxen_ref_reduce_lists(voxen_context *ctx, const voxen_list_job *job)
{
    (void)ctx;
    for (int64_t list = 0; list < job->lists->count; list++)
        for (int64_t col = 0; col < job->out->cols; col++)
            reduce_element(job, list, col);
    return VOXEN_OK;
}

voxen_status voxen_ref_survey_lists(voxen_context *ctx, int32_t *marks, const voxen_lists *lists,
                                    bool first_tags)
{
    (void)ctx;
    for (int64_t list = 0; list < lists->count; list++) {
        marks[list] = first_tags ? -1 : 0;
        for (int64_t place = length_of(lists, list) - 1; place >= 0; place--) {
            const entry at = entry_of(lists, list, place);
            if (at.row >= 0)
                marks[list] = first_tags ? at.tag : marks[list] + 1;
        }
    }
    return VOXEN_OK;
}

voxen_status voxen_ref_agree_labels(voxen_context *ctx, const voxen_matrix *out,
                                    const voxen_matrix *in, const voxen_lists *lists,
                                    int32_t otherwise)
{
    (void)ctx;
    for (int64_t list = 0; list < lists->count; list++) {
        int32_t lowest = INT32_MAX, highest = INT32_MIN;
        for (int64_t place = 0; place < length_of(lists, list); place++) {
            const int32_t label =
                ((const int32_t *)in->data)[entry_of(lists, list, place).row * in->stride];
            lowest = label < lowest ? label : lowest;
            highest = label > highest ? label : highest;
        }
        ((int32_t *)out->data)[list * out->stride] = lowest == highest ? lowest : otherwise;
    }
    return VOXEN_OK;
}
