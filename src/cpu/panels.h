/* How the matrix products cut their columns: into panels of whole vectors, as even as can be.
 *
 * Packed weights are reals, [volume][panel][in_channels][the panel's columns], padded with zeros.
 */
#ifndef VOXEN_CPU_PANELS_H
#define VOXEN_CPU_PANELS_H

#include "cpu/cpu.h"

typedef struct voxen_panels {
    int64_t lanes;
    int64_t vectors;
    int64_t count;
} voxen_panels;

static inline voxen_panels voxen_panels_of(const voxen_cpu_kernels *kernels, int64_t cols)
{
    const int64_t vectors = voxen_ceil_div(cols, kernels->lanes);
    return (voxen_panels){kernels->lanes, vectors, voxen_ceil_div(vectors, kernels->panel_vectors)};
}

static inline int64_t voxen_padded_cols(const voxen_panels *panels)
{
    return panels->vectors * panels->lanes;
}

/* Padding included. */
static inline voxen_span voxen_panel_cols(const voxen_panels *panels, int64_t panel)
{
    const voxen_span vectors = voxen_part(panels->vectors, panel, panels->count);
    return (voxen_span){vectors.begin * panels->lanes, vectors.end * panels->lanes};
}

/* The weights of offset j for the panel that begins at `col`. */
static inline void *voxen_packed_panel(const voxen_packed *packed, const voxen_panels *panels,
                                       int64_t j, int64_t col)
{
    return voxen_element(packed->data, voxen_wide_dtype(packed->dtype),
                         (j * voxen_padded_cols(panels) + col) * packed->in_channels);
}

/* A row stride for reals that is an odd number of cache lines, so that the rows of a narrow strip
 * spread over all sets of the cache. */
static inline int64_t voxen_spread_stride(int64_t cols, voxen_dtype real)
{
    const int64_t per_line = VOXEN_CACHE_LINE / voxen_element_bytes(real);
    return (voxen_ceil_div(cols, per_line) | 1) * per_line;
}

#endif
