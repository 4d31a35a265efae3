/* The loss and the optimiser's arithmetic. */
#include "ref/ref.h"

#include <math.h>

typedef enum row_kind { ROW_COUNTED, ROW_IGNORED, ROW_BAD } row_kind;

static int32_t label_of(const voxen_loss *loss, int64_t row)
{
    return ((const int32_t *)loss->labels->data)[row * loss->labels->stride];
}

static row_kind kind_of(const voxen_loss *loss, int64_t row)
{
    const int32_t label = label_of(loss, row);
    if (label < 0 || label == loss->ignore_label)
        return ROW_IGNORED;
    return label < loss->logits->cols ? ROW_COUNTED : ROW_BAD;
}

static double weight_of(const voxen_loss *loss, int64_t row)
{
    if (!loss->class_weights)
        return 1;
    const voxen_dtype wide = voxen_wide_dtype(loss->logits->dtype);
    return voxen_load(loss->class_weights, wide, label_of(loss, row));
}

/* The log-probability of a class is its logit - largest - log_sum. */
typedef struct softmax {
    double largest;
    double log_sum;
} softmax;

static softmax softmax_of(const voxen_matrix *logits, int64_t row)
{
    double largest = -INFINITY;
    for (int64_t col = 0; col < logits->cols; col++)
        largest = fmax(largest, voxen_ref_get(logits, row, col));
    double sum = 0;
    for (int64_t col = 0; col < logits->cols; col++)
        sum += exp(voxen_ref_get(logits, row, col) - largest);
    return (softmax){largest, log(sum)};
}

static double log_probability(const voxen_matrix *logits, int64_t row, int64_t col, softmax terms)
{
    return voxen_ref_get(logits, row, col) - terms.largest - terms.log_sum;
}

static void write_gradient(const voxen_loss *loss, int64_t row, double total_weight)
{
    const voxen_matrix *logits = loss->logits;
    const row_kind kind = kind_of(loss, row);
    if (kind != ROW_COUNTED || total_weight == 0) {
        for (int64_t col = 0; col < logits->cols; col++)
            voxen_ref_set(loss->grad_logits, row, col, kind == ROW_BAD ? NAN : 0);
        return;
    }
    const softmax terms = softmax_of(logits, row);
    const double factor = loss->gradient_scale * weight_of(loss, row) / total_weight;
    for (int64_t col = 0; col < logits->cols; col++) {
        const double probability = exp(log_probability(logits, row, col, terms));
        const double truth = col == label_of(loss, row) ? 1 : 0;
        voxen_ref_set(loss->grad_logits, row, col, factor * (probability - truth));
    }
}

voxen_status voxen_ref_cross_entropy(voxen_context *ctx, const voxen_loss *loss)
{
    (void)ctx;
    const voxen_matrix *logits = loss->logits;
    voxen_loss_summary summary = {.first_bad_row = -1};
    for (int64_t row = 0; row < logits->rows; row++) {
        const row_kind kind = kind_of(loss, row);
        if (kind == ROW_BAD && summary.first_bad_row < 0)
            summary.first_bad_row = row;
        if (kind != ROW_COUNTED)
            continue;
        const double weight = weight_of(loss, row);
        summary.weight += weight;
        summary.loss -=
            weight * log_probability(logits, row, label_of(loss, row), softmax_of(logits, row));
    }
    summary.loss = summary.weight == 0 ? 0 : summary.loss / summary.weight;
    *loss->summary = summary;

    for (int64_t row = 0; loss->grad_logits && row < logits->rows; row++)
        write_gradient(loss, row, summary.weight);
    return VOXEN_OK;
}

voxen_status voxen_ref_add_squares(voxen_context *ctx, double *total, const void *values,
                                   int64_t count, voxen_dtype dtype)
{
    (void)ctx;
    for (int64_t i = 0; i < count; i++) {
        const double value = voxen_load(values, dtype, i);
        *total += value * value;
    }
    return VOXEN_OK;
}

voxen_status voxen_ref_adamw(voxen_context *ctx, const voxen_adamw *step)
{
    (void)ctx;
    const voxen_dtype dtype = step->dtype;
    for (int64_t i = 0; i < step->count; i++) {
        const double g = voxen_load(step->gradient, dtype, i) * step->gradient_scale;
        const double m = step->beta1 * voxen_load(step->m, dtype, i) + (1 - step->beta1) * g;
        const double v = step->beta2 * voxen_load(step->v, dtype, i) + (1 - step->beta2) * g * g;
        const double move = step->step_size * m / (sqrt(v) * step->inv_root_bias2 + step->epsilon);
        voxen_store(step->m, dtype, i, m);
        voxen_store(step->v, dtype, i, v);
        voxen_store(step->value, dtype, i, voxen_load(step->value, dtype, i) * step->decay - move);
    }
    return VOXEN_OK;
}
