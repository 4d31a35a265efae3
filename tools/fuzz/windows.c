/* The operators that follow a kernel map. */
#include "trial.h"

#include <math.h>
#include <stdlib.h>

enum { MAX_CUSTOM_OFFSETS = 9, MAX_SITES = 1 << 22, MAX_BOX_REACH = 64 };

typedef struct layer {
    windowed sites;
    int32_t offsets[MAX_CUSTOM_OFFSETS * VOXEN_MAX_DIMS];
    voxen_map *out;
    int64_t in_rows, out_rows, volume;
} layer;

static int32_t vary(trial *t, int32_t value)
{
    return t->item->uneven ? 1 + (int32_t)random_below(&t->random, value) : value;
}

static void draw_window(trial *t, layer *made)
{
    const fuzz_case *item = t->item;
    voxen_window *window = &made->sites.window;
    *window = (voxen_window){sizeof *window, .region = item->region, .transposed = item->transposed,
                             .expand = item->expand};
    for (int axis = 0; axis < item->dims; axis++) {
        window->size[axis] = vary(t, item->size);
        window->size[axis] -= item->region == VOXEN_REGION_CROSS && window->size[axis] % 2 == 0;
        window->stride[axis] = vary(t, item->stride);
        window->dilation[axis] = vary(t, item->dilation);
    }
    if (item->region != VOXEN_REGION_CUSTOM)
        return;
    window->offsets = made->offsets;
    window->offset_count = item->size + (int32_t)random_below(&t->random, item->size > 1 ? 3 : 1);
    for (int i = 0; i < window->offset_count * item->dims; i++)
        made->offsets[i] = (int32_t)random_below(&t->random, 3) - 1;
}

/* The last axis varies fastest, coordinates shrink by the stride, and outputs stay within a box
 * around where the first input leads. Returns the offsets, for free(). */
static int32_t *draw_geometry(trial *t, voxen_geometry *geometry, const windowed *sites)
{
    const voxen_window *window = &sites->window;
    const int32_t dims = t->item->dims;
    *geometry = (voxen_geometry){sizeof *geometry, .offset_count = 1,
                                 .transposed = window->transposed, .bounded = true};
    for (int axis = 0; axis < dims; axis++) {
        const double first = sites->in_sites.rows ? row_of(sites->in_sites, 0)[1 + axis] : 0;
        const double scale = geometry->scale[axis] = window->stride[axis];
        const double middle = window->transposed ? first * scale : floor(first / scale);
        const double reach = (double)random_below(&t->random, MAX_BOX_REACH);
        geometry->lower[axis] = (int32_t)fmin(fmax(middle - reach, INT32_MIN), INT32_MAX);
        geometry->upper[axis] = (int32_t)fmin(fmax(middle + reach, INT32_MIN), INT32_MAX);
        geometry->offset_count *= window->size[axis];
    }
    int32_t *offsets = cli_array((int64_t)geometry->offset_count * dims, sizeof *offsets);
    int32_t position[VOXEN_MAX_DIMS] = {0};
    for (int32_t j = 0; offsets && j < geometry->offset_count; j++) {
        for (int axis = 0; axis < dims; axis++)
            offsets[j * dims + axis] =
                position[axis] * window->dilation[axis] - (t->item->padded - 1);
        for (int axis = dims - 1; axis >= 0 && ++position[axis] == window->size[axis]; axis--)
            position[axis] = 0;
    }
    geometry->offsets = offsets;
    return offsets;
}

static bool relate(trial *t, voxen_kernel_map **kernel_map, windowed *sites, voxen_map *in,
                   voxen_map *out)
{
    if (!t->item->padded)
        return CALL(t, voxen_kernel_map_from_window(t->ctx, kernel_map, in, out, &sites->window));
    voxen_geometry geometry;
    int32_t *offsets = draw_geometry(t, &geometry, sites);
    CALL(t, voxen_kernel_map_from_geometry(t->ctx, kernel_map, in, out, &geometry));
    free(offsets);
    return t->status == VOXEN_OK;
}

/* A transposed layer reads a coarser map, and returns to `map` or generates its output. Some layers
 * are given a cloud of their own as their output. */
static bool draw_layer(trial *t, layer *made, voxen_map *map)
{
    draw_window(t, made);
    const voxen_window *window = &made->sites.window;
    voxen_map *in = map, *out = NULL;
    if (window->transposed && !t->item->padded &&
        CALL(t, voxen_map_stride(t->ctx, &in, map, window->stride)))
        hold_map(t, in);
    if (t->item->variant % 10 == 9) {
        const tensor sites = trial_upload(t, draw_coordinates(t, t->item->rows / 2), VOXEN_I32);
        CALL(t, voxen_map_insert(t->ctx, t->manager, &out, NULL, &sites.matrix, NULL));
        hold_map(t, out);
    }
    voxen_kernel_map *kernel_map = NULL;
    made->sites.in_sites = trial_record_map(t, in);
    if (!relate(t, &kernel_map, &made->sites, in, out))
        return false;
    made->sites.kernel_map = hold_kernel_map(t, kernel_map);
    made->out = voxen_kernel_map_output(kernel_map);
    made->sites.out_sites = trial_record_map(t, made->out);
    made->in_rows = made->sites.in_sites.rows;
    made->out_rows = made->sites.out_sites.rows;
    made->volume = voxen_kernel_map_volume(kernel_map);
    if (made->out_rows * made->volume < MAX_SITES) {
        tensor table = trial_output(t, made->out_rows, made->volume, VOXEN_I32);
        CALL(t, voxen_kernel_map_neighbours(t->ctx, kernel_map, &table.matrix));
        trial_record(t, "neighbours", &table, (tolerance){0});
    }
    return t->status == VOXEN_OK;
}

/* Of the features' type, or as in mixed precision. */
static voxen_dtype parameter_type(const fuzz_case *item)
{
    return item->variant % 2 || item->dtype == VOXEN_F64 ? item->dtype : VOXEN_F32;
}

typedef struct operands {
    tensor in, kernel, bias, grad_out;
    tensor out, grad_in, grad_kernel, grad_bias;
    const voxen_matrix *bias_or_null, *grad_bias_or_null;
} operands;

static void draw_operands(trial *t, operands *all, const layer *made, int64_t in_channels,
                          int64_t out_channels, int64_t group_inputs)
{
    all->in = trial_features(t, made->in_rows, in_channels);
    all->kernel = trial_input(t, made->volume * group_inputs, out_channels, parameter_type(t->item),
                              INPUT_TERM);
    all->bias = trial_input(t, 1, out_channels, parameter_type(t->item), INPUT_TERM);
    all->grad_out = trial_features(t, made->out_rows, out_channels);
    all->out = trial_output_like(t, &all->grad_out);
    all->grad_in = trial_output_like(t, &all->in);
    all->grad_kernel = trial_output_like(t, &all->kernel);
    all->grad_bias = trial_output_like(t, &all->bias);
    all->bias_or_null = t->item->bias ? &all->bias.matrix : NULL;
    all->grad_bias_or_null = t->item->bias ? &all->grad_bias.matrix : NULL;
}

static voxen_map *judge(trial *t, operands *all, const layer *made)
{
    const tensor *bias = t->item->bias ? &all->bias : NULL;
    const tolerance over_rows = {.terms = made->out_rows + 1};
    trial_record(t, "out", &all->out, (tolerance){.terms = all->kernel.matrix.rows + 1});
    trial_record(t, "grad_in", &all->grad_in,
                 (tolerance){.terms = made->volume * all->out.matrix.cols});
    trial_record(t, "grad_kernel", &all->grad_kernel, over_rows);
    if (bias)
        trial_record(t, "grad_bias", &all->grad_bias, over_rows);
    check_adjoint(t, &all->out, bias, &all->grad_out, &all->in, &all->grad_in);
    check_adjoint(t, &all->out, bias, &all->grad_out, &all->kernel, &all->grad_kernel);
    check_on_grid(t, &made->sites, all->out.host, all->in.host, &all->kernel.host, bias);
    return made->out;
}

static voxen_weights grouped(const tensor *kernel, int64_t volume, int32_t groups)
{
    voxen_weights weights = voxen_weights_from_matrix(&kernel->matrix, (int32_t)volume);
    weights.in_channels *= groups;
    weights.groups = groups;
    return weights;
}

voxen_map *fuzz_conv(trial *t, voxen_map *map)
{
    layer made;
    operands all;
    const fuzz_case *item = t->item;
    if (!draw_layer(t, &made, map))
        return NULL;
    draw_operands(t, &all, &made, (int64_t)item->channels * item->groups,
                  (int64_t)item->out_channels * item->groups, item->channels);
    voxen_kernel_map *pairs = made.sites.kernel_map;
    const voxen_weights weights = grouped(&all.kernel, made.volume, item->groups);
    const voxen_weights gradient = grouped(&all.grad_kernel, made.volume, item->groups);
    CALL(t, voxen_conv_forward(t->ctx, pairs, &all.out.matrix, &all.in.matrix, &weights,
                               all.bias_or_null));
    CALL(t, voxen_conv_input_gradient(t->ctx, pairs, &all.grad_in.matrix, &all.grad_out.matrix,
                                      &weights));
    CALL(t, voxen_conv_weight_gradient(t->ctx, pairs, &gradient, all.grad_bias_or_null,
                                       &all.in.matrix, &all.grad_out.matrix));
    return judge(t, &all, &made);
}

voxen_map *fuzz_conv_norm(trial *t, voxen_map *map)
{
    enum { EPILOGUE_STEPS = 8 };
    layer made;
    const fuzz_case *item = t->item;
    if (!draw_layer(t, &made, map))
        return NULL;
    const int64_t channels = (int64_t)item->out_channels * item->groups;
    const tensor in = trial_features(t, made.in_rows, (int64_t)item->channels * item->groups);
    const tensor kernel =
        trial_input(t, made.volume * item->channels, channels, parameter_type(item), INPUT_TERM);
    const norm_layer norm = draw_norm(t, made.out_rows, channels);
    tensor out = trial_output(t, made.out_rows, channels, item->dtype);
    voxen_kernel_map *pairs = made.sites.kernel_map;
    const voxen_weights weights = grouped(&kernel, made.volume, item->groups);
    CALL(t, voxen_conv_batch_norm(t->ctx, pairs, &out.matrix, &in.matrix, &weights, &norm.layer));
    trial_record(t, "out", &out, (tolerance){kernel.matrix.rows + EPILOGUE_STEPS, .inexact = true});

    if (t->role == ROLE_REFERENCE) {
        const values sums = trial_values(t, out.host.rows, out.host.cols);
        const voxen_matrix view = host_view(sums);
        CALL(t, voxen_conv_forward(t->ctx, pairs, &view, &in.matrix, &weights, NULL));
        check_normalised(t, &norm, out.host, sums);
    }
    return made.out;
}

voxen_map *fuzz_channelwise(trial *t, voxen_map *map)
{
    layer made;
    operands all;
    if (!draw_layer(t, &made, map))
        return NULL;
    draw_operands(t, &all, &made, t->item->channels, t->item->channels, 1);
    voxen_kernel_map *pairs = made.sites.kernel_map;
    CALL(t, voxen_channelwise_forward(t->ctx, pairs, &all.out.matrix, &all.in.matrix,
                                      &all.kernel.matrix, all.bias_or_null));
    CALL(t, voxen_channelwise_input_gradient(t->ctx, pairs, &all.grad_in.matrix,
                                             &all.grad_out.matrix, &all.kernel.matrix));
    CALL(t, voxen_channelwise_kernel_gradient(t->ctx, pairs, &all.grad_kernel.matrix,
                                              all.grad_bias_or_null, &all.in.matrix,
                                              &all.grad_out.matrix));
    return judge(t, &all, &made);
}

voxen_map *fuzz_pool(trial *t, voxen_map *map)
{
    layer made;
    const fuzz_case *item = t->item;
    if (!draw_layer(t, &made, map))
        return NULL;
    const voxen_reduction reduction = item->reduction;
    const voxen_pool_extent extent = item->variant % 3 == 1 ? VOXEN_POOL_CELL : VOXEN_POOL_WINDOW;
    const tensor in = trial_input(t, made.in_rows, item->channels, item->dtype,
                                  reduction >= VOXEN_REDUCE_MAX ? INPUT_SELECTOR : INPUT_TERM);
    const tensor grad_out = trial_features(t, made.out_rows, item->channels);
    tensor out = trial_output_like(t, &grad_out), grad_in = trial_output_like(t, &in);
    voxen_kernel_map *pairs = made.sites.kernel_map;
    CALL(t, voxen_pool(t->ctx, pairs, &out.matrix, &in.matrix, reduction, extent));
    CALL(t, voxen_pool_gradient(t->ctx, pairs, &grad_in.matrix, &grad_out.matrix, &in.matrix,
                                reduction, extent));

    const tolerance bound = {extent == VOXEN_POOL_CELL ? made.in_rows + made.out_rows : made.volume,
                             .inexact = reduction == VOXEN_REDUCE_MEAN};
    trial_record(t, "out", &out, reduction < VOXEN_REDUCE_FIRST ? bound : (tolerance){0});
    trial_record(t, "grad_in", &grad_in, bound);
    if (reduction != VOXEN_REDUCE_MAX_TIES)
        check_adjoint(t, &out, NULL, &grad_out, &in, &grad_in);
    if (extent == VOXEN_POOL_WINDOW)
        check_on_grid(t, &made.sites, out.host, in.host, NULL, NULL);
    return made.out;
}
