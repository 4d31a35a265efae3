/* One channel of the primitive joint_norm(), in double. The back end that includes this has defined
 * VOXEN_LOAD and VOXEN_STORE, with the arguments of voxen_load() and voxen_store(). */
#ifndef VOXEN_CORE_JOINT_NORM_H
#define VOXEN_CORE_JOINT_NORM_H

#include "core/norms.h"
#include "core/portable.h"

#include <math.h>

typedef struct voxen_joint_sums {
    double rows, first, second, centre;
} voxen_joint_sums;

VOXEN_PORTABLE void voxen_offer(const voxen_joint_norm *job, int64_t channel, voxen_joint_sums sums)
{
    double first = job->rows > 0 ? VOXEN_LOAD(job->own[0], job->norm.wide, channel) : 0;
    double second = job->rows > 0 ? VOXEN_LOAD(job->own[1], job->norm.wide, channel) : 0;
    if (job->step == VOXEN_OFFER_MOMENTS) {
        sums.centre += sums.first / fmax(sums.rows, 1.0);
        const double drift = first - sums.centre;
        first = job->rows * drift;
        second = (job->rows - 1) * second + first * drift;
    }
    const int64_t channels = job->norm.channels;
    job->sums[VOXEN_JOINT_ROWS * channels + channel] = job->rows;
    job->sums[VOXEN_JOINT_FIRST * channels + channel] = first;
    job->sums[VOXEN_JOINT_SECOND * channels + channel] = second;
    job->sums[VOXEN_JOINT_CENTRE * channels + channel] = sums.centre;
}

VOXEN_PORTABLE void voxen_move_running(const voxen_norm *norm, void *running, int64_t channel,
                                       double goal)
{
    const double kept = (1 - norm->momentum) * VOXEN_LOAD(running, norm->running_dtype, channel);
    VOXEN_STORE(running, norm->running_dtype, channel, kept + norm->momentum * goal);
}

VOXEN_PORTABLE void voxen_settle_statistics(const voxen_norm *norm, int64_t channel,
                                            voxen_joint_sums sums)
{
    const double drift = sums.first / fmax(sums.rows, 1.0), mean = sums.centre + drift;
    const double excess = sums.second - drift * sums.first, squares = excess < 0 ? 0 : excess;
    const double inv_std = 1 / sqrt(squares / fmax(sums.rows, 1.0) + norm->epsilon);
    const double scale = VOXEN_LOAD(norm->weight, norm->parameter_dtype, channel) * inv_std;
    const double bias = VOXEN_LOAD(norm->bias, norm->parameter_dtype, channel);
    VOXEN_STORE(norm->mean, norm->wide, channel, mean);
    VOXEN_STORE(norm->inv_std, norm->wide, channel, inv_std);
    VOXEN_STORE(norm->scale, norm->wide, channel, scale);
    VOXEN_STORE(norm->shift, norm->wide, channel, bias - mean * scale);
    if (sums.rows > 0)
        voxen_move_running(norm, norm->running_mean, channel, mean);
    if (sums.rows > 1)
        voxen_move_running(norm, norm->running_var, channel, squares / (sums.rows - 1));
}

VOXEN_PORTABLE void voxen_settle_gradients(const voxen_joint_norm *job, int64_t channel,
                                           voxen_joint_sums sums)
{
    const voxen_norm *norm = &job->norm;
    const double share = -VOXEN_LOAD(norm->scale, norm->wide, channel) / fmax(sums.rows, 1.0);
    const double slope = share * sums.second * VOXEN_LOAD(norm->inv_std, norm->wide, channel);
    const double mean = VOXEN_LOAD(norm->mean, norm->wide, channel);
    VOXEN_STORE(job->own[0], norm->wide, channel, slope);
    VOXEN_STORE(job->own[1], norm->wide, channel, share * sums.first - mean * slope);
}

VOXEN_PORTABLE void voxen_joint_channel(const voxen_joint_norm *job, int64_t channel)
{
    const double *own = job->sums + channel;
    const int64_t channels = job->norm.channels;
    const voxen_joint_sums sums = {
        own[VOXEN_JOINT_ROWS * channels], own[VOXEN_JOINT_FIRST * channels],
        own[VOXEN_JOINT_SECOND * channels], own[VOXEN_JOINT_CENTRE * channels]};
    if (job->step == VOXEN_SETTLE_STATISTICS)
        voxen_settle_statistics(&job->norm, channel, sums);
    else if (job->step == VOXEN_SETTLE_GRADIENTS)
        voxen_settle_gradients(job, channel, sums);
    else
        voxen_offer(job, channel, sums);
}

#endif
