/* Batch norm, one channel at a time. Long sums of the statistics are kept in long double, since a
 * running sum in double would be less exact than the back ends that it judges. */
#include "ref/ref.h"

#include <math.h>

static void write_results(const voxen_norm *norm, int32_t channel, double mean, double variance)
{
    const voxen_dtype wide = norm->wide;
    const double inv_std = 1 / sqrt(variance + norm->epsilon);
    const double scale = voxen_load(norm->weight, norm->parameter_dtype, channel) * inv_std;
    double shift = voxen_load(norm->bias, norm->parameter_dtype, channel) - mean * scale;
    if (norm->input_bias)
        shift += voxen_load(norm->input_bias, norm->input_bias_dtype, channel) * scale;
    voxen_store(norm->mean, wide, channel, mean);
    voxen_store(norm->inv_std, wide, channel, inv_std);
    voxen_store(norm->scale, wide, channel, scale);
    voxen_store(norm->shift, wide, channel, shift);
}

static void move_toward(void *running, const voxen_norm *norm, int32_t channel, double goal)
{
    const double old = voxen_load(running, norm->running_dtype, channel);
    voxen_store(running, norm->running_dtype, channel,
                (1 - norm->momentum) * old + norm->momentum * goal);
}

static void measure_channel(const voxen_norm *norm, const voxen_matrix *in, int32_t channel)
{
    const double rows = (double)in->rows;
    long double sum = 0;
    for (int64_t row = 0; row < in->rows; row++)
        sum += voxen_ref_get(in, row, channel);
    const double mean = (double)(sum / rows);

    long double squares = 0;
    for (int64_t row = 0; row < in->rows; row++) {
        const double deviation = voxen_ref_get(in, row, channel) - mean;
        squares += deviation * deviation;
    }
    write_results(norm, channel, mean, (double)(squares / rows));
    move_toward(norm->running_mean, norm, channel, mean);
    if (in->rows > 1)
        move_toward(norm->running_var, norm, channel, (double)(squares / (rows - 1)));
}

voxen_status voxen_ref_norm_statistics(voxen_context *ctx, const voxen_norm *norm,
                                       const voxen_matrix *in)
{
    (void)ctx;
    for (int32_t channel = 0; channel < norm->channels; channel++) {
        if (in)
            measure_channel(norm, in, channel);
        else
            write_results(norm, channel,
                          voxen_load(norm->running_mean, norm->running_dtype, channel),
                          voxen_load(norm->running_var, norm->running_dtype, channel));
    }
    return VOXEN_OK;
}

static double gated_gradient(const voxen_norm_gradient *job, int64_t row, int32_t channel)
{
    const bool passes = !job->out || voxen_ref_get(job->out, row, channel) > 0;
    return passes ? voxen_ref_get(job->grad_out, row, channel) : 0;
}

static void differentiate_channel(const voxen_norm_gradient *job, int32_t channel)
{
    const voxen_norm *norm = job->norm;
    const double mean = voxen_load(norm->mean, norm->wide, channel);
    const double inv_std = voxen_load(norm->inv_std, norm->wide, channel);
    const double scale = voxen_load(norm->scale, norm->wide, channel);
    const int64_t rows = job->in->rows;

    double sum_g = 0;
    double sum_g_xhat = 0;
    for (int64_t row = 0; row < rows; row++) {
        const double g = gated_gradient(job, row, channel);
        sum_g += g;
        sum_g_xhat += g * (voxen_ref_get(job->in, row, channel) - mean) * inv_std;
    }
    voxen_ref_put(job->grad_bias, norm->parameter_dtype, channel, sum_g, job->accumulate);
    voxen_ref_put(job->grad_weight, norm->parameter_dtype, channel, sum_g_xhat, job->accumulate);

    for (int64_t row = 0; row < rows; row++) {
        double g = gated_gradient(job, row, channel);
        if (job->grad_residual)
            voxen_ref_set(job->grad_residual, row, channel, g);
        if (job->batch_statistics) {
            const double xhat = (voxen_ref_get(job->in, row, channel) - mean) * inv_std;
            g -= (sum_g + xhat * sum_g_xhat) / (double)rows;
        }
        voxen_ref_set(job->grad_in, row, channel, scale * g);
    }
}

voxen_status voxen_ref_norm_gradient(voxen_context *ctx, const voxen_norm_gradient *job)
{
    (void)ctx;
    for (int32_t channel = 0; channel < job->norm->channels; channel++)
        differentiate_channel(job, channel);
    return VOXEN_OK;
}
