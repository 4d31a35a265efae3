/* Instance norm, from means over batch items and broadcasts. All steps keep the wide type. */
#include "coords/point_map.h"
#include "core/check.h"
#include "core/dtype.h"
#include "core/matrix.h"
#include "ops/layer/map_store.h"
#include "ops/parts/reduce.h"
#include "voxen/norm.h"

#include <float.h>

typedef struct instance_norm {
    voxen_lists items;
    const int32_t *item_of_row;
    double epsilon;
    voxen_matrix normalized; /* Per row. */
    voxen_matrix means;      /* Per item; reused for each mean that is taken. */
    voxen_matrix variances;
} instance_norm;

/* Of `rows` times `factors`, which may be null. */
static voxen_status take_mean(voxen_context *ctx, const instance_norm *norm,
                              const voxen_matrix *out, const voxen_matrix *rows,
                              const voxen_matrix *factors)
{
    return voxen_run_lists(
        ctx, &(voxen_list_job){out, rows, &norm->items, VOXEN_REDUCE_MEAN, .factors = factors});
}

/* In place. */
static voxen_status apply(voxen_context *ctx, const instance_norm *norm, const voxen_matrix *rows,
                          voxen_arithmetic arithmetic, const voxen_matrix *items)
{
    return voxen_combine(
        ctx, &(voxen_combine_job){rows, rows, items, norm->item_of_row, arithmetic, norm->epsilon});
}

static voxen_status centre(voxen_context *ctx, const instance_norm *norm, const voxen_matrix *rows)
{
    VOXEN_TRY(take_mean(ctx, norm, &norm->means, rows, NULL));
    return apply(ctx, norm, rows, VOXEN_SUBTRACT, &norm->means);
}

static voxen_status wide_matrix(voxen_context *ctx, voxen_matrix *matrix, int64_t rows,
                                const voxen_matrix *like)
{
    return voxen_scratch_matrix(ctx, matrix, rows, like->cols, voxen_wide_dtype(like->dtype),
                                "an instance norm");
}

static voxen_status normalize(voxen_context *ctx, instance_norm *norm, voxen_point_map *batches,
                              const voxen_matrix *in, double epsilon)
{
    if (!(epsilon >= 0 && isfinite(epsilon)))
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "epsilon is %g; it must not be negative",
                          epsilon);
    if (!batches->links.complete)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                          "batches may leave rows without an item; use voxen_map_batches()");
    *norm = (instance_norm){.item_of_row = batches->links.entry_voxels, .epsilon = epsilon};
    VOXEN_TRY(voxen_lists_by_voxel(ctx, &norm->items, batches));
    VOXEN_TRY(wide_matrix(ctx, &norm->normalized, in->rows, in));
    VOXEN_TRY(wide_matrix(ctx, &norm->means, norm->items.count, in));
    VOXEN_TRY(wide_matrix(ctx, &norm->variances, norm->items.count, in));
    VOXEN_TRY(voxen_affine(ctx, &norm->normalized, in, NULL));
    /* The second pass removes the first mean's rounding, which a small variance would magnify. */
    VOXEN_TRY(centre(ctx, norm, &norm->normalized));
    VOXEN_TRY(centre(ctx, norm, &norm->normalized));
    VOXEN_TRY(take_mean(ctx, norm, &norm->variances, &norm->normalized, &norm->normalized));
    return apply(ctx, norm, &norm->normalized, VOXEN_DIVIDE_BY_ROOT, &norm->variances);
}

static voxen_status apply_norm(voxen_context *ctx, voxen_point_map *batches,
                               const voxen_matrix *out, const voxen_matrix *in,
                               const voxen_matrix *weight, const voxen_matrix *bias, double epsilon)
{
    instance_norm norm;
    voxen_epilogue epilogue = {0};
    VOXEN_TRY(normalize(ctx, &norm, batches, in, epsilon));
    VOXEN_TRY(voxen_widen_row(ctx, &epilogue.scale, weight, norm.normalized.dtype));
    VOXEN_TRY(voxen_widen_row(ctx, &epilogue.shift, bias, norm.normalized.dtype));
    return voxen_affine(ctx, out, &norm.normalized, &epilogue);
}

/* Those of the weight and the bias may be null. */
typedef struct gradients {
    const voxen_matrix *in, *weight, *bias, *out;
    bool accumulate;
} gradients;

/* With x normalised: grad_in = weight * (g - mean(g) - x * mean(g * x)) / deviation. */
static voxen_status differentiate(voxen_context *ctx, const instance_norm *norm, gradients grad,
                                  const voxen_matrix *weight)
{
    const voxen_matrix *x = &norm->normalized;
    voxen_matrix g;
    voxen_epilogue scaled = {0};
    VOXEN_TRY(wide_matrix(ctx, &g, x->rows, x));
    if (grad.bias)
        VOXEN_TRY(voxen_sum_columns(ctx, grad.bias, grad.out, grad.accumulate));
    if (grad.weight) {
        VOXEN_TRY(voxen_affine(ctx, &g, grad.out, NULL));
        VOXEN_TRY(
            voxen_combine(ctx, &(voxen_combine_job){&g, &g, x, .arithmetic = VOXEN_MULTIPLY}));
        VOXEN_TRY(voxen_sum_columns(ctx, grad.weight, &g, grad.accumulate));
    }
    VOXEN_TRY(voxen_affine(ctx, &g, grad.out, NULL));
    VOXEN_TRY(centre(ctx, norm, &g));
    VOXEN_TRY(take_mean(ctx, norm, &norm->means, &g, x));
    VOXEN_TRY(apply(ctx, norm, x, VOXEN_MULTIPLY, &norm->means));
    VOXEN_TRY(voxen_combine(ctx, &(voxen_combine_job){&g, &g, x, .arithmetic = VOXEN_SUBTRACT}));
    VOXEN_TRY(apply(ctx, norm, &g, VOXEN_DIVIDE_BY_ROOT, &norm->variances));
    VOXEN_TRY(voxen_widen_row(ctx, &scaled.scale, weight, g.dtype));
    return voxen_affine(ctx, grad.in, &g, &scaled);
}

typedef struct instance_norm_config {
    double epsilon;
} instance_norm_config;

static const voxen_attribute_spec attributes[] = {
    VOXEN_NUMBER(instance_norm_config, epsilon, 0, FLT_MAX, 1e-8),
    {0},
};

enum { WEIGHT, BIAS };

static voxen_status configure(voxen_context *ctx, voxen_layer *layer)
{
    (void)ctx;
    const int64_t channels = layer->result.channels;
    voxen_declare(
        layer, (voxen_parameter_spec){"weight", VOXEN_PARAMETER_UNDECAYED, 2, {1, channels}, 1, 0});
    voxen_declare(
        layer, (voxen_parameter_spec){"bias", VOXEN_PARAMETER_UNDECAYED, 2, {1, channels}, 0, 0});
    layer->backward_reads_inputs = true;
    return VOXEN_OK;
}

static voxen_status locate(voxen_context *ctx, voxen_locating *place)
{
    voxen_map *origin;
    return voxen_store_items(ctx, place, &origin, place->inputs[0]);
}

static voxen_status forward(voxen_context *ctx, const voxen_call *call)
{
    const instance_norm_config *config = call->layer->config;
    return apply_norm(ctx, call->maps.point_maps[0], call->out, &call->inputs[0],
                      &call->parameters[WEIGHT], &call->parameters[BIAS], config->epsilon);
}

static voxen_status backward(voxen_context *ctx, const voxen_call *call,
                             const voxen_gradients *grad)
{
    const instance_norm_config *config = call->layer->config;
    instance_norm norm;
    voxen_matrix grad_in;
    VOXEN_TRY(voxen_wanted_or_scratch(ctx, &grad_in, grad->inputs[0], grad->out));
    VOXEN_TRY(normalize(ctx, &norm, call->maps.point_maps[0], &call->inputs[0], config->epsilon));
    const gradients wanted = {&grad_in, grad->parameters[WEIGHT], grad->parameters[BIAS], grad->out,
                              grad->accumulate};
    return differentiate(ctx, &norm, wanted, &call->parameters[WEIGHT]);
}

const voxen_operator voxen_op_instance_norm = {
    .info = {"instance_norm", "Normalises each channel of each batch item",
             "`NAME.weight`, `NAME.bias` [1, channels]", 1, 1, VOXEN_FLOW_AMONG_POINTS, attributes},
    .config_size = sizeof(instance_norm_config),
    .locate = locate,
    .configure = configure,
    .forward = forward,
    .backward = backward,
};

/* The same as calls of their own. */

/* A row that may be null, and that `written` must not overlap. */
static voxen_status check_row(voxen_context *ctx, const char *name, const voxen_matrix *row,
                              voxen_operand written)
{
    if (!row)
        return VOXEN_OK;
    VOXEN_TRY(voxen_check_float_matrix(ctx, name, row, 1, written.matrix->cols));
    return voxen_check_disjoint(ctx, written.name, written.matrix, name, row);
}

static voxen_status checked_forward(voxen_context *ctx, voxen_point_map *batches,
                                    const voxen_matrix *out, const voxen_matrix *in,
                                    const voxen_matrix *weight, const voxen_matrix *bias,
                                    double epsilon)
{
    VOXEN_TRY(voxen_point_map_open_simple(ctx, batches));
    const voxen_operand result = {"out", out, batches->links.points};
    VOXEN_TRY(voxen_check_operands(ctx, result, (voxen_operand){"in", in, result.rows}));
    VOXEN_TRY(check_row(ctx, "weight", weight, result));
    VOXEN_TRY(check_row(ctx, "bias", bias, result));
    return apply_norm(ctx, batches, out, in, weight, bias, epsilon);
}

voxen_status voxen_instance_norm(voxen_context *ctx, voxen_point_map *batches,
                                 const voxen_matrix *out, const voxen_matrix *in,
                                 const voxen_matrix *weight, const voxen_matrix *bias,
                                 double epsilon)
{
    return VOXEN_CALL(ctx, checked_forward(ctx, batches, out, in, weight, bias, epsilon));
}

static voxen_status checked_backward(voxen_context *ctx, voxen_point_map *batches, gradients grad,
                                     const voxen_matrix *in, const voxen_matrix *weight,
                                     double epsilon)
{
    VOXEN_TRY(voxen_point_map_open_simple(ctx, batches));
    const voxen_operand result = {"grad_in", grad.in, batches->links.points};
    const voxen_operand given = {"grad_out", grad.out, result.rows};
    VOXEN_TRY(voxen_check_operands(ctx, result, (voxen_operand){"in", in, result.rows}));
    VOXEN_TRY(voxen_check_operands(ctx, result, given));
    VOXEN_TRY(check_row(ctx, "weight", weight, result));
    const voxen_operand rows[] = {{"grad_weight", grad.weight, 1}, {"grad_bias", grad.bias, 1}};
    for (int i = 0; i < 2; i++) {
        VOXEN_TRY(check_row(ctx, rows[i].name, rows[i].matrix, result));
        VOXEN_TRY(check_row(ctx, rows[i].name, rows[i].matrix, given));
        if (rows[i].matrix)
            VOXEN_TRY(check_row(ctx, "weight", weight, rows[i]));
    }
    instance_norm norm;
    VOXEN_TRY(normalize(ctx, &norm, batches, in, epsilon));
    return differentiate(ctx, &norm, grad, weight);
}

voxen_status voxen_instance_norm_gradient(voxen_context *ctx, voxen_point_map *batches,
                                          const voxen_matrix *grad_in,
                                          const voxen_matrix *grad_weight,
                                          const voxen_matrix *grad_bias,
                                          const voxen_matrix *grad_out, const voxen_matrix *in,
                                          const voxen_matrix *weight, double epsilon)
{
    const gradients grad = {grad_in, grad_weight, grad_bias, grad_out, false};
    return VOXEN_CALL(ctx, checked_backward(ctx, batches, grad, in, weight, epsilon));
}
