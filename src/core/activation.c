#include "core/activation.h"

#include "core/dtype.h"

static VOXEN_DEFINE_ACTIVATION(evaluate, double)

    void voxen_activate_on_host(const voxen_activation *job, int64_t first_row, int64_t end_row)
{
    const voxen_matrix *out = job->out, *in = job->in, *grad = job->grad_out;
    for (int64_t row = first_row; row < end_row; row++) {
        for (int64_t col = 0; col < out->cols; col++) {
            const double x = voxen_load(in->data, in->dtype, row * in->stride + col);
            const double factor =
                grad ? voxen_load(grad->data, grad->dtype, row * grad->stride + col) : 1;
            voxen_store(out->data, out->dtype, row * out->stride + col,
                        factor * evaluate(job->function, x, job->a, job->b, grad != NULL));
        }
    }
}
