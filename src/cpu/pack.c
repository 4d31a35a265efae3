/* Packing weights into the layout of panels.h. */
#include "cpu/panels.h"
#include "cpu/products.h"

#include <string.h>

enum { MAX_PANEL_BYTES = 256, BAND_ROWS = 16 };

size_t voxen_cpu_dense_bytes(const voxen_packed *packed)
{
    const voxen_cpu_kernels *kernels = voxen_cpu_packed_kernels(packed);
    const voxen_panels panels = voxen_panels_of(kernels, packed->out_channels);
    return (size_t)packed->volume * (size_t)packed->in_channels *
           (size_t)voxen_padded_cols(&panels) * voxen_dtype_size(kernels->real);
}

typedef struct pack_job {
    const voxen_packed *packed;
    const voxen_filter *filter;
    voxen_panels panels;
    const voxen_cpu_kernels *converter; /* Wide enough for both types. */
} pack_job;

/* `size` is a constant after inlining. */
static inline void copy_strided(const voxen_matrix *to, const char *from,
                                const voxen_filter *filter, int64_t size)
{
    const voxen_matrix band = *to;
    const int64_t in_pitch = filter->in_stride * size;
    const int64_t out_pitch = filter->out_stride * size;
    for (int64_t i = 0; i < band.rows; i++)
        for (int64_t o = 0; o < band.cols; o++)
            memcpy((char *)band.data + (i * band.stride + o) * size,
                   from + i * in_pitch + o * out_pitch, (size_t)size);
}

static void gather_band(const voxen_matrix *to, const void *from, const voxen_filter *filter)
{
    if (filter->dtype == VOXEN_F64)
        copy_strided(to, from, filter, sizeof(double));
    else if (filter->dtype == VOXEN_F32)
        copy_strided(to, from, filter, sizeof(float));
    else
        copy_strided(to, from, filter, sizeof(uint16_t));
}

/* Fills `to`, at most BAND_ROWS rows of one panel, from the weights that start at `from`. Its large
 * frame is kept from callers that only gather. */
__attribute__((noinline)) static void convert_band(const pack_job *job, const voxen_matrix *to,
                                                   void *from)
{
    const voxen_filter *filter = job->filter;
    const voxen_epilogue convert = {0};
    voxen_matrix source = voxen_host_matrix(from, to->rows, to->cols, filter->dtype);
    double gathered[BAND_ROWS][MAX_PANEL_BYTES / sizeof(float)];
    if (filter->out_stride == 1) {
        source.stride = filter->in_stride;
    } else {
        source.data = gathered;
        gather_band(&source, from, filter);
    }

    uint16_t halves[BAND_ROWS][MAX_PANEL_BYTES / sizeof(float)];
    if (job->packed->dtype != to->dtype) {
        const voxen_matrix rounded =
            voxen_host_matrix(halves, to->rows, to->cols, job->packed->dtype);
        job->converter->affine(&rounded, &source, &convert);
        source = rounded;
    }
    job->converter->affine(to, &source, &convert);
}

static void pack_panel(const pack_job *job, int64_t j, voxen_span cols)
{
    const voxen_filter *filter = job->filter;
    const voxen_matrix panel = {
        .data = voxen_packed_panel(job->packed, &job->panels, j, cols.begin),
        .rows = filter->in_channels,
        .cols = voxen_min(cols.end, filter->out_channels) - cols.begin,
        .stride = voxen_length(cols),
        .dtype = voxen_wide_dtype(job->packed->dtype),
    };
    if (panel.cols < panel.stride)
        memset(panel.data, 0, (size_t)(panel.rows * panel.stride) * voxen_dtype_size(panel.dtype));
    for (int64_t i = 0; i < panel.rows; i += BAND_ROWS) {
        const voxen_matrix band =
            voxen_row_view(&panel, (voxen_span){i, voxen_min(i + BAND_ROWS, panel.rows)});
        const int64_t first =
            j * filter->offset_stride + i * filter->in_stride + cols.begin * filter->out_stride;
        void *from = voxen_element(filter->data, filter->dtype, first);
        if (filter->out_stride != 1 && filter->dtype == panel.dtype &&
            job->packed->dtype == panel.dtype)
            gather_band(&band, from, filter);
        else
            convert_band(job, &band, from);
    }
}

static void pack_chunk(const void *argument, voxen_span panels, int64_t chunk)
{
    (void)chunk;
    const pack_job *job = argument;
    for (int64_t panel = panels.begin; panel < panels.end; panel++)
        pack_panel(job, panel / job->panels.count,
                   voxen_panel_cols(&job->panels, panel % job->panels.count));
}

void voxen_cpu_pack_dense(voxen_context *ctx, const voxen_packed *packed,
                          const voxen_filter *filter)
{
    const voxen_cpu_kernels *kernels = voxen_cpu_packed_kernels(packed);
    const voxen_dtype widest = filter->dtype == VOXEN_F64 ? VOXEN_F64 : packed->dtype;
    const pack_job job = {packed, filter, voxen_panels_of(kernels, packed->out_channels),
                          voxen_cpu_route_kernels((voxen_route)packed->kernel, widest)};
    voxen_cpu_run_chunks(ctx, pack_chunk, &job, packed->volume * job.panels.count,
                         packed->in_channels * voxen_length(voxen_panel_cols(&job.panels, 0)));
}
