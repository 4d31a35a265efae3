/* All back ends share the operator layer, so these check it by other means. */
#include "trial.h"

#include <math.h>

enum { MAX_GRID_CELLS = 1 << 18, MAX_GRID_WORK = 1 << 21, MAX_WIDTH = 1 + VOXEN_MAX_DIMS };

static const double agreement = 1e-9;

static bool is_judging(const trial *t)
{
    return t->role == ROLE_REFERENCE && t->status == VOXEN_OK;
}

void check_adjoint(trial *t, const tensor *out, const tensor *bias, const tensor *grad_out,
                   const tensor *in, const tensor *grad_in)
{
    if (!is_judging(t))
        return;
    double difference = 0, scale = 1;
    for (int64_t i = 0; i < out->host.rows * out->host.cols; i++) {
        const double linear = out->host.data[i] - (bias ? bias->host.data[i % out->host.cols] : 0);
        difference += linear * grad_out->host.data[i];
        scale += fabs(linear * grad_out->host.data[i]);
    }
    for (int64_t i = 0; i < in->host.rows * in->host.cols; i++)
        difference -= in->host.data[i] * grad_in->host.data[i];
    t->independent_checks++;
    if (!(fabs(difference) <= agreement * scale))
        trial_complain(t, "a gradient of %s is not the adjoint: the two sides differ by %g",
                       fuzz_op_names[t->op], difference);
}

static double mean_power(values in, int64_t col, double centre, int power)
{
    double sum = 0;
    for (int64_t row = 0; row < in.rows; row++)
        sum += pow(row_of(in, row)[col] - centre, power);
    return sum / (double)in.rows;
}

void check_normalised(trial *t, const norm_layer *norm, values out, values in)
{
    if (!is_judging(t))
        return;
    t->independent_checks++;
    const bool by_batch = norm->layer.batch_statistics;
    for (int64_t col = 0; col < in.cols; col++) {
        const double mean = by_batch ? mean_power(in, col, 0, 1) : norm->mean.host.data[col];
        const double variance =
            by_batch ? mean_power(in, col, mean, 2) : norm->variance.host.data[col];
        for (int64_t row = 0; row < in.rows; row++) {
            double want = (row_of(in, row)[col] - mean) / sqrt(variance + norm->layer.epsilon);
            want = want * norm->weight.host.data[col] + norm->bias.host.data[col];
            want += norm->residual.host.data ? row_of(norm->residual.host, row)[col] : 0;
            want = norm->layer.relu ? fmax(want, 0) : want;
            if (!(fabs(row_of(out, row)[col] - want) <= agreement))
                trial_complain(t, "the reference's %s gives %g at [%d, %d], but the formula %g",
                               fuzz_op_names[t->op], row_of(out, row)[col], (int)row, (int)col,
                               want);
        }
    }
}

/* The bounding box of the input, holding 1 + the row in each cell, or 0. */
typedef struct grid {
    double lowest[MAX_WIDTH], size[MAX_WIDTH];
    int64_t width;
    values cells;
} grid;

static double *cell_at(const grid *box, const double *coord)
{
    double index = 0;
    for (int64_t axis = 0; axis < box->width; axis++) {
        const double place = coord[axis] - box->lowest[axis];
        if (place < 0 || place >= box->size[axis])
            return NULL;
        index = index * box->size[axis] + place;
    }
    return &box->cells.data[(int64_t)index];
}

static bool fill_grid(trial *t, grid *box, values sites)
{
    double cells = 1;
    box->width = sites.cols;
    for (int64_t axis = 0; axis < sites.cols; axis++) {
        double lowest = INFINITY, highest = -INFINITY;
        for (int64_t row = 0; row < sites.rows; row++) {
            lowest = fmin(lowest, row_of(sites, row)[axis]);
            highest = fmax(highest, row_of(sites, row)[axis]);
        }
        box->lowest[axis] = lowest;
        box->size[axis] = highest - lowest + 1;
        cells *= box->size[axis];
    }
    if (sites.rows == 0 || cells > MAX_GRID_CELLS)
        return false;
    box->cells = trial_values(t, (int64_t)cells, 1);
    for (int64_t row = 0; row < sites.rows; row++)
        *cell_at(box, row_of(sites, row)) = (double)row + 1;
    return true;
}

/* As MinkowskiEngine numbers them, before the dilation and the tensor stride. */
static int64_t offset_along(const voxen_window *window, int64_t dims, int64_t index, int64_t axis)
{
    const int64_t size = window->size[axis];
    if (window->region == VOXEN_REGION_CUSTOM)
        return window->offsets[index * dims + axis];
    for (int64_t earlier = 0; earlier < axis; earlier++)
        index = window->region == VOXEN_REGION_CUBE ? index / window->size[earlier]
                                                    : index - (window->size[earlier] - 1);
    if (window->region == VOXEN_REGION_CUBE)
        return index % size - (size % 2 ? size / 2 : 0);
    return index < 1 || index >= size ? 0 : index <= size / 2 ? index : index - size;
}

/* spconv's rule, worked out from the sizes and not from the list of offsets. */
static double padded_source(const trial *t, const voxen_window *window, int64_t index, int64_t axis,
                            double out)
{
    for (int64_t later = t->item->dims - 1; later > axis; later--)
        index /= window->size[later];
    const double offset =
        (double)(index % window->size[axis] * window->dilation[axis] - (t->item->padded - 1));
    const double in = window->transposed ? (out - offset) / window->stride[axis]
                                         : out * window->stride[axis] + offset;
    return in == floor(in) ? in : INFINITY;
}

/* The input row under each offset of one output, or -1. */
static void find_window(const trial *t, double *sources, const grid *box, const windowed *layer,
                        const double *out)
{
    const voxen_window *window = &layer->window;
    const voxen_kernel_map *map = layer->kernel_map;
    const int32_t *unit = voxen_map_tensor_stride(window->transposed ? voxen_kernel_map_output(map)
                                                                     : voxen_kernel_map_input(map));
    for (int64_t j = 0; j < voxen_kernel_map_volume(map); j++) {
        double site[MAX_WIDTH] = {out[0]};
        for (int64_t axis = 0; axis + 1 < box->width; axis++)
            site[1 + axis] =
                t->item->padded
                    ? padded_source(t, window, j, axis, out[1 + axis])
                    : out[1 + axis] + (window->transposed ? -1.0 : 1.0) * unit[axis] *
                                          window->dilation[axis] *
                                          (double)offset_along(window, box->width - 1, j, axis);
        const double *cell = cell_at(box, site);
        sources[j] = cell ? *cell - 1 : -1;
    }
}

static double pooled(values sources, values in, int64_t col, voxen_reduction reduction)
{
    double sum = 0, count = 0, first = 0, largest = 0;
    for (int64_t j = 0; j < sources.rows; j++) {
        if (sources.data[j] < 0)
            continue;
        const double value = row_of(in, (int64_t)sources.data[j])[col];
        first = count == 0 ? value : first;
        largest = count == 0 ? value : fmax(largest, value);
        sum += value;
        count++;
    }
    return reduction == VOXEN_REDUCE_SUM     ? sum
           : reduction == VOXEN_REDUCE_MEAN  ? sum / fmax(count, 1)
           : reduction == VOXEN_REDUCE_FIRST ? first
                                             : largest;
}

/* The kernel has as many rows per offset as an output's group has inputs. */
static double convolved(values sources, values in, int64_t col, values kernel)
{
    const int64_t inputs = kernel.rows / sources.rows, groups = in.cols / inputs;
    const int64_t first = col / (kernel.cols / groups) * inputs;
    double sum = 0;
    for (int64_t j = 0; j < sources.rows; j++)
        for (int64_t i = 0; sources.data[j] >= 0 && i < inputs; i++)
            sum += row_of(in, (int64_t)sources.data[j])[first + i] *
                   row_of(kernel, j * inputs + i)[col];
    return sum;
}

void check_on_grid(trial *t, const windowed *layer, values out, values in, const values *kernel,
                   const tensor *bias)
{
    grid box;
    const int64_t volume = voxen_kernel_map_volume(layer->kernel_map);
    if (!is_judging(t) || out.rows * out.cols * (kernel ? kernel->rows : volume) > MAX_GRID_WORK ||
        !fill_grid(t, &box, layer->in_sites))
        return;
    const values sources = trial_values(t, volume, 1);
    t->independent_checks++;
    for (int64_t row = 0; row < out.rows; row++) {
        find_window(t, sources.data, &box, layer, row_of(layer->out_sites, row));
        for (int64_t col = 0; col < out.cols; col++) {
            const double want = (bias ? bias->host.data[col] : 0) +
                                (kernel ? convolved(sources, in, col, *kernel)
                                        : pooled(sources, in, col, t->item->reduction));
            if (!(fabs(row_of(out, row)[col] - want) <= agreement))
                trial_complain(t, "the reference's %s gives %g at [%d, %d], but a dense grid %g",
                               fuzz_op_names[t->op], row_of(out, row)[col], (int)row, (int)col,
                               want);
        }
    }
}
