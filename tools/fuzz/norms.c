/* Batch norm, alone and as the epilogue of a convolution. */
#include "trial.h"

#include <math.h>

/* Values are at most 2 and a deviation is at least 1/4, so a normalised value is at most 16. */
static const double epsilon = 1.0 / 16, largest = 16, momentum = 0.25;

static tensor draw_statistic(trial *t, int64_t channels, double sign)
{
    const values drawn = trial_draw(t, 1, channels, INPUT_TERM);
    for (int64_t i = 0; sign != 0 && i < channels; i++)
        drawn.data[i] = copysign(drawn.data[i], sign);
    return trial_fill(t, drawn, fuzz_wide_type(t->item));
}

norm_layer draw_norm(trial *t, int64_t rows, int64_t channels)
{
    norm_layer made = {0};
    made.weight = draw_statistic(t, channels, 0);
    made.bias = draw_statistic(t, channels, 0);
    made.mean = draw_statistic(t, channels, t->role == ROLE_MAGNITUDE ? -1 : 0); /* Subtracted. */
    made.variance = draw_statistic(t, channels, 1);
    if (random_chance(&t->random, 0.5))
        made.residual = trial_features(t, rows, channels);
    made.layer = (voxen_batch_norm_layer){sizeof made.layer,
                                          made.weight.matrix,
                                          made.bias.matrix,
                                          made.mean.matrix,
                                          made.variance.matrix,
                                          epsilon,
                                          momentum,
                                          .residual = made.residual.matrix,
                                          .relu = random_chance(&t->random, 0.5)};
    return made;
}

/* Restores the running values first, which a call that ran out of memory may have moved. */
static voxen_status normalise(trial *t, const norm_layer *norm, const tensor *out,
                              const tensor *saved, const tensor *in)
{
    const tensor *running[] = {&norm->mean, &norm->variance};
    for (int i = 0; i < COUNT_OF(running); i++) {
        const voxen_matrix first = host_view(running[i]->host);
        const voxen_status status = voxen_matrix_copy(t->ctx, &running[i]->matrix, &first);
        if (status != VOXEN_OK)
            return status;
    }
    return voxen_batch_norm(t->ctx, &out->matrix, &saved->matrix, &in->matrix, &norm->layer);
}

/* The ReLU's gate is drawn, not taken from the output, where rounding would decide it near zero. */
static void differentiate(trial *t, const norm_layer *norm, const tensor *saved, const tensor *in,
                          const tensor *out)
{
    const int64_t rows = in->matrix.rows, channels = in->matrix.cols;
    const bool relu = norm->layer.relu, has_residual = norm->residual.host.data;
    const tensor grad_out = trial_features(t, rows, channels);
    const tensor gate = trial_input(t, rows, channels, t->item->dtype, INPUT_SELECTOR);
    tensor grad_in = trial_output_like(t, in), grad_residual = trial_output_like(t, in);
    tensor grad_weight = trial_output_like(t, &norm->weight);
    tensor grad_bias = trial_output_like(t, &norm->bias);
    const voxen_batch_norm_backward pass = {sizeof pass,
                                            &grad_in.matrix,
                                            &grad_weight.matrix,
                                            &grad_bias.matrix,
                                            has_residual ? &grad_residual.matrix : NULL,
                                            &grad_out.matrix,
                                            &in->matrix,
                                            &saved->matrix,
                                            relu ? &gate.matrix : NULL,
                                            norm->layer.batch_statistics};
    CALL(t, voxen_batch_norm_gradient(t->ctx, &pass));
    const int64_t terms = rows + 1;
    trial_record(t, "grad_in", &grad_in,
                 (tolerance){pass.batch_statistics ? terms : 1, true, .magnitude = 8 * largest});
    trial_record(t, "grad_weight", &grad_weight,
                 (tolerance){terms, true, .magnitude = largest * (double)terms});
    trial_record(t, "grad_bias", &grad_bias, (tolerance){.terms = terms});
    if (has_residual)
        trial_record(t, "grad_residual", &grad_residual, (tolerance){0});
    if (!relu && !has_residual)
        check_adjoint(t, out, &norm->bias, &grad_out, &norm->weight, &grad_weight);
}

voxen_map *fuzz_batch_norm(trial *t, voxen_map *map)
{
    const int64_t rows = trial_rows(t, map), channels = t->item->channels;
    const tensor in = trial_features(t, rows, channels);
    norm_layer norm = draw_norm(t, rows, channels);
    norm.layer.batch_statistics = t->item->variant % 3 != 2;
    tensor out = trial_output_like(t, &in);
    const tensor saved =
        trial_output(t, VOXEN_BATCH_NORM_SAVED_ROWS, channels, fuzz_wide_type(t->item));
    CALL(t, normalise(t, &norm, &out, &saved, &in));

    const int64_t terms = norm.layer.batch_statistics ? rows + 1 : 1;
    trial_record(t, "out", &out, (tolerance){terms, true, .magnitude = 2 * largest});
    check_normalised(t, &norm, out.host, in.host);
    const tolerance moved = {norm.layer.batch_statistics ? terms : 0, true, .magnitude = 4};
    trial_record(t, "running_mean", &norm.mean, moved);
    trial_record(t, "running_var", &norm.variance, moved);
    differentiate(t, &norm, &saved, &in, &out);
    return map;
}
