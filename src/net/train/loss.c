/* Softmax cross-entropy. */
#include "core/check.h"
#include "core/dtype.h"
#include "core/matrix.h"
#include "voxen/train.h"

#include <inttypes.h>
#include <math.h>

static voxen_status check_arguments(voxen_context *ctx, const voxen_matrix *grad_logits,
                                    const voxen_matrix *logits, const voxen_matrix *labels,
                                    const voxen_loss_options *options)
{
    VOXEN_TRY(voxen_check_float_matrix(ctx, "logits", logits, VOXEN_ANY, VOXEN_ANY));
    if (logits->cols == 0)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "logits has no columns, so no classes");
    VOXEN_TRY(voxen_check_matrix(ctx, "labels", labels, logits->rows, 1, VOXEN_I32));
    if (options->class_weights)
        VOXEN_TRY(voxen_check_float_matrix(ctx, "class_weights", options->class_weights, 1,
                                           logits->cols));
    if (!isfinite(options->gradient_scale))
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "gradient_scale is %g, but must be finite",
                          options->gradient_scale);
    if (!grad_logits)
        return VOXEN_OK;
    VOXEN_TRY(voxen_check_matrix(ctx, "grad_logits", grad_logits, logits->rows, logits->cols,
                                 logits->dtype));
    VOXEN_TRY(voxen_check_disjoint(ctx, "grad_logits", grad_logits, "labels", labels));
    return voxen_check_disjoint(ctx, "grad_logits", grad_logits, "logits", logits);
}

static voxen_status fetch_loss(voxen_context *ctx, double *loss, const voxen_loss *job)
{
    voxen_loss_summary summary;
    VOXEN_TRY(voxen_copy_bytes(ctx, VOXEN_COPY_TO_HOST, &summary, job->summary, sizeof summary));
    if (summary.first_bad_row < 0) {
        *loss = summary.loss;
        return VOXEN_OK;
    }
    const int32_t *labels = job->labels->data;
    int32_t label = 0;
    VOXEN_TRY(voxen_copy_bytes(ctx, VOXEN_COPY_TO_HOST, &label,
                               labels + summary.first_bad_row * job->labels->stride, sizeof label));
    return voxen_fail(ctx, VOXEN_ERR_RANGE,
                      "row %" PRId64 " has label %d, but there are only %" PRId64 " classes",
                      summary.first_bad_row, label, job->logits->cols);
}

static voxen_status cross_entropy(voxen_context *ctx, double *loss, const voxen_matrix *grad_logits,
                                  const voxen_matrix *logits, const voxen_matrix *labels,
                                  const voxen_loss_options *given)
{
    voxen_loss_options options;
    VOXEN_TRY(voxen_read_options(ctx, "options", &options, sizeof options, given));
    VOXEN_TRY(check_arguments(ctx, grad_logits, logits, labels, &options));
    if (logits->rows == 0) {
        if (loss)
            *loss = 0;
        return VOXEN_OK;
    }
    voxen_loss job = {
        .logits = logits,
        .labels = labels,
        .grad_logits = grad_logits,
        .ignore_label = options.ignore ? options.ignore_label : -1,
        .gradient_scale = options.gradient_scale == 0 ? 1 : options.gradient_scale,
        .summary = voxen_scratch(ctx, sizeof(voxen_loss_summary), "the loss"),
    };
    if (!job.summary)
        return VOXEN_ERR_MEMORY;
    VOXEN_TRY(voxen_widen_row(ctx, &job.class_weights, options.class_weights,
                              voxen_wide_dtype(logits->dtype)));
    VOXEN_TRY(ctx->primitives->cross_entropy(ctx, &job));
    return loss ? fetch_loss(ctx, loss, &job) : VOXEN_OK;
}

voxen_status voxen_cross_entropy(voxen_context *ctx, double *loss, const voxen_matrix *grad_logits,
                                 const voxen_matrix *logits, const voxen_matrix *labels,
                                 const voxen_loss_options *options)
{
    return VOXEN_CALL(ctx, cross_entropy(ctx, loss, grad_logits, logits, labels, options));
}
