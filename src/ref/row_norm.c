/* Layer norm and softmax, one run of one row at a time. */
#include "ref/ref.h"

#include <math.h>

typedef struct row_run {
    const voxen_row_norm *job;
    int64_t row, first, end;
    double centre, scale; /* The normalised value is a function of (x - centre) and `scale`. */
} row_run;

static double deviation(const row_run *run, int64_t col)
{
    return voxen_ref_get(run->job->in, run->row, col) - run->centre;
}

static double per_column(const row_run *run, const void *values, int64_t col, double otherwise)
{
    return values ? voxen_load(values, voxen_wide_dtype(run->job->in->dtype), col) : otherwise;
}

static void measure_moments(row_run *run)
{
    const double width = (double)(run->end - run->first);
    long double sum = 0, squares = 0;
    for (int64_t col = run->first; col < run->end; col++)
        sum += deviation(run, col);
    run->centre = (double)(sum / width);
    for (int64_t col = run->first; col < run->end; col++)
        squares += deviation(run, col) * deviation(run, col);
    run->scale = 1 / sqrt((double)(squares / width) + run->job->epsilon);
}

static void measure_exponentials(row_run *run)
{
    double largest = -INFINITY, sum = 0;
    for (int64_t col = run->first; col < run->end; col++)
        largest = fmax(largest, deviation(run, col));
    run->centre = largest;
    for (int64_t col = run->first; col < run->end; col++)
        sum += exp(deviation(run, col));
    run->scale = 1 / sum;
}

/* The standardised value, or the probability. */
static double normalized(const row_run *run, int64_t col)
{
    const double x = deviation(run, col);
    return run->scale * (run->job->function == VOXEN_STANDARDIZE ? x : exp(x));
}

static void write_result(const row_run *run, int64_t col, double value)
{
    voxen_ref_finish(run->job->out, run->row, col, value,
                     &(voxen_epilogue){.residual = run->job->residual});
}

static void write_values(const row_run *run)
{
    const voxen_row_norm *job = run->job;
    for (int64_t col = run->first; col < run->end; col++) {
        const double value = job->function == VOXEN_LOG_SOFTMAX
                                 ? deviation(run, col) + log(run->scale)
                                 : normalized(run, col);
        write_result(run, col,
                     value * per_column(run, job->weight, col, 1) +
                         per_column(run, job->bias, col, 0));
    }
}

static void write_gradients(const row_run *run)
{
    const voxen_row_norm *job = run->job;
    double sum = 0, product = 0;
    for (int64_t col = run->first; col < run->end; col++) {
        const double given = voxen_ref_get(job->grad_out, run->row, col);
        sum += given * per_column(run, job->weight, col, 1);
        product += given * per_column(run, job->weight, col, 1) * normalized(run, col);
        if (job->weight_terms)
            voxen_ref_set(job->weight_terms, run->row, col, given * normalized(run, col));
    }
    for (int64_t col = run->first; col < run->end; col++) {
        const double y = normalized(run, col), width = (double)(run->end - run->first);
        double g =
            voxen_ref_get(job->grad_out, run->row, col) * per_column(run, job->weight, col, 1);
        if (job->function == VOXEN_STANDARDIZE)
            g = run->scale * (g - sum / width - y * product / width);
        else
            g = job->function == VOXEN_SOFTMAX ? y * (g - product) : g - y * sum;
        write_result(run, col, g);
    }
}

voxen_status voxen_ref_normalize_rows(voxen_context *ctx, const voxen_row_norm *job)
{
    (void)ctx;
    const int64_t width = job->in->cols / job->groups;
    for (int64_t row = 0; row < job->in->rows; row++) {
        for (int64_t first = 0; first < job->in->cols; first += width) {
            row_run run = {job, row, first, .end = first + width};
            (job->function == VOXEN_STANDARDIZE ? measure_moments : measure_exponentials)(&run);
            (job->grad_out ? write_gradients : write_values)(&run);
        }
    }
    return VOXEN_OK;
}
