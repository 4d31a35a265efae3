/* Attention, one query of one head at a time. */
#include "ref/ref.h"

#include <math.h>
#include <string.h>

typedef struct head_pass {
    const voxen_attention_job *job;
    int32_t head, width;
    double *rotated[VOXEN_ATTENTION_INPUTS], *gradients[VOXEN_ATTENTION_INPUTS]; /* [rows][width] */
} head_pass;

static int64_t row_at(const voxen_patches *patches, int64_t place)
{
    return patches->order ? patches->order[place] : place;
}

static void rotate(const head_pass *pass, double *values, int64_t row, double direction)
{
    const voxen_rotation *rotation = &pass->job->rotation;
    const voxen_matrix *positions = &rotation->positions;
    const int32_t pairs = pass->width / VOXEN_ROTARY_AXES / 2;
    for (int64_t axis = 0; axis < positions->cols; axis++) {
        const int64_t site = rotation->sites ? rotation->sites[row] : row;
        const double position = positions->dtype == VOXEN_I32
                                    ? ((int32_t *)positions->data)[site * positions->stride + axis]
                                    : voxen_ref_get(positions, site, axis);
        for (int32_t i = 0; i < pairs; i++) {
            const double angle = direction * position * rotation->scale[axis] /
                                 pow(rotation->base, (double)i / pairs);
            double *x = values + 2 * axis * pairs + i, *y = x + pairs;
            const double old = *x;
            *x = old * cos(angle) - *y * sin(angle);
            *y = old * sin(angle) + *y * cos(angle);
        }
    }
}

static double *of_row(const head_pass *pass, double *values, int64_t row)
{
    return values + row * pass->width;
}

static int64_t column(const head_pass *pass, int32_t i)
{
    return (int64_t)pass->head * pass->width + i;
}

static double score(const head_pass *pass, int64_t query, int64_t key)
{
    double sum = 0;
    for (int32_t i = 0; i < pass->width; i++)
        sum += of_row(pass, pass->rotated[VOXEN_QUERIES], query)[i] *
               of_row(pass, pass->rotated[VOXEN_KEYS], key)[i];
    return sum * pass->job->scale;
}

static void add_gradients(const head_pass *pass, int64_t query, int64_t key, double weight,
                          const double *out)
{
    const voxen_attention_job *job = pass->job;
    double slope = 0;
    for (int32_t i = 0; i < pass->width; i++) {
        const double given = voxen_ref_get(job->grad_out, query, column(pass, i));
        slope += given * (of_row(pass, pass->rotated[VOXEN_VALUES], key)[i] - out[i]);
        of_row(pass, pass->gradients[VOXEN_VALUES], key)[i] += weight * given;
    }
    slope *= weight * job->scale;
    for (int32_t i = 0; i < pass->width; i++) {
        of_row(pass, pass->gradients[VOXEN_QUERIES], query)[i] +=
            slope * of_row(pass, pass->rotated[VOXEN_KEYS], key)[i];
        of_row(pass, pass->gradients[VOXEN_KEYS], key)[i] +=
            slope * of_row(pass, pass->rotated[VOXEN_QUERIES], query)[i];
    }
}

/* Its keys are at the places from `first` up to `end`. */
static void attend_query(const head_pass *pass, int64_t query, int64_t first, int64_t end)
{
    const voxen_attention_job *job = pass->job;
    double largest = -INFINITY, sum = 0, out[VOXEN_MAX_HEAD_WIDTH] = {0};
    for (int64_t place = first; place < end; place++)
        largest = fmax(largest, score(pass, query, row_at(&job->patches, place)));
    for (int64_t place = first; place < end; place++)
        sum += exp(score(pass, query, row_at(&job->patches, place)) - largest);
    for (int64_t place = first; place < end; place++) {
        const int64_t key = row_at(&job->patches, place);
        const double weight = exp(score(pass, query, key) - largest) / sum;
        for (int32_t i = 0; i < pass->width; i++)
            out[i] += weight * of_row(pass, pass->rotated[VOXEN_VALUES], key)[i];
    }
    if (job->grad_out) {
        for (int64_t place = first; place < end; place++) {
            const int64_t key = row_at(&job->patches, place);
            add_gradients(pass, query, key, exp(score(pass, query, key) - largest) / sum, out);
        }
        return;
    }
    for (int32_t i = 0; i < pass->width; i++)
        voxen_ref_set(job->out, query, column(pass, i), out[i]);
    if (job->log_sums)
        voxen_ref_set(job->log_sums, query, pass->head, first < end ? largest + log(sum) : 0);
}

static void attend_segment(const head_pass *pass, int32_t segment)
{
    const voxen_patches *patches = &pass->job->patches;
    const int64_t start = patches->starts[segment], size = patches->size;
    for (int64_t place = start; place < patches->starts[segment + 1]; place++) {
        int64_t first = patches->key_starts[segment], end = patches->key_starts[segment + 1];
        if (size > 0 && end - first > size) {
            const int64_t patch_end = start + ((place - start) / size + 1) * size;
            end = patch_end < end ? patch_end : end;
            first = end - size;
        }
        attend_query(pass, row_at(patches, place), first, end);
    }
}

static void read_head(const head_pass *pass, int input)
{
    const voxen_matrix *matrix = &pass->job->inputs[input];
    for (int64_t row = 0; row < matrix->rows; row++) {
        double *values = of_row(pass, pass->rotated[input], row);
        for (int32_t i = 0; i < pass->width; i++)
            values[i] = voxen_ref_get(matrix, row, column(pass, i));
        if (input != VOXEN_VALUES)
            rotate(pass, values, row, 1);
        memset(of_row(pass, pass->gradients[input], row), 0, (size_t)pass->width * sizeof *values);
    }
}

static void write_gradient(const head_pass *pass, int input)
{
    const voxen_matrix *matrix = &pass->job->gradients[input];
    for (int64_t row = 0; row < matrix->rows; row++) {
        double *values = of_row(pass, pass->gradients[input], row);
        if (input != VOXEN_VALUES)
            rotate(pass, values, row, -1);
        for (int32_t i = 0; i < pass->width; i++)
            voxen_ref_set(matrix, row, column(pass, i), values[i]);
    }
}

voxen_status voxen_ref_attend(voxen_context *ctx, const voxen_attention_job *job)
{
    head_pass pass = {job, .width = (int32_t)(job->out->cols / job->heads)};
    for (int input = 0; input < VOXEN_ATTENTION_INPUTS; input++) {
        const size_t count = (size_t)job->inputs[input].rows * (size_t)pass.width;
        pass.rotated[input] = voxen_scratch(ctx, 2 * count * sizeof(double), "a head");
        if (!pass.rotated[input])
            return VOXEN_ERR_MEMORY;
        pass.gradients[input] = pass.rotated[input] + count;
    }
    for (; pass.head < job->heads; pass.head++) {
        for (int input = 0; input < VOXEN_ATTENTION_INPUTS; input++)
            read_head(&pass, input);
        for (int32_t segment = 0; segment < job->patches.segments; segment++)
            attend_segment(&pass, segment);
        for (int input = 0; job->grad_out && input < VOXEN_ATTENTION_INPUTS; input++)
            write_gradient(&pass, input);
    }
    return VOXEN_OK;
}
