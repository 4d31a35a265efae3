/* Convolution where several rows have one site, as spconv's tensors may.
 *
 * The rows of a site are added up before the layer, unless their point map asks for the first, and
 * each gets the site's result after it. In a submanifold layer, neighbours see only a site's first
 * row, and each row sees itself at the centre.
 */
#ifndef VOXEN_OPS_PARTS_DUPLICATES_H
#define VOXEN_OPS_PARTS_DUPLICATES_H

#include "ops/parts/product.h"

static inline bool voxen_has_duplicates(const voxen_maps *maps)
{
    return maps->point_maps[0] || maps->point_maps[1];
}

/* One row for each site, in scratch: or `rows` itself, if `duplicates` is null. */
voxen_status voxen_merge_duplicates(voxen_context *ctx, voxen_matrix *merged,
                                    const voxen_matrix *rows, voxen_point_map *duplicates,
                                    voxen_reduction reduction);

/* A matrix in scratch with a row for each site, or `rows` itself likewise. */
voxen_status voxen_site_matrix(voxen_context *ctx, voxen_matrix *sites, const voxen_matrix *rows,
                               const voxen_point_map *duplicates);

voxen_status voxen_convolve_duplicates(voxen_context *ctx, const voxen_call *call,
                                       voxen_factor factor, const voxen_epilogue *epilogue);

/* All gradients but the bias's. */
voxen_status voxen_convolve_duplicates_backward(voxen_context *ctx, const voxen_call *call,
                                                const voxen_gradients *grad, voxen_factor factor,
                                                const voxen_weights *grad_weights);

#endif
