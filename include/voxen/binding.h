/* The registry of operators, and running them one call at a time on the caller's memory. This is
 * what the PyTorch package, the fuzzer and the manual are built on.
 *
 * UNSTABLE: unlike the other headers, this one may change in any release.
 */
#ifndef VOXEN_BINDING_H
#define VOXEN_BINDING_H

#include "voxen/net.h"
#include "voxen/point_map.h"

typedef enum voxen_attribute_kind {
    VOXEN_ATTRIBUTE_FLAG,
    VOXEN_ATTRIBUTE_INTEGER,
    VOXEN_ATTRIBUTE_NUMBER,
    VOXEN_ATTRIBUTE_AXES, /**< An integer for each axis, or one for all. */
} voxen_attribute_kind;

typedef struct voxen_attribute_spec {
    const char *name;
    voxen_attribute_kind kind;
    double low, high;
    double fallback; /**< NaN if the attribute must be given. */
    size_t offset;   /**< Of its member in the operator's configuration. */
} voxen_attribute_spec;

/** How the rows of an operator's result follow from those of its inputs. */
typedef enum voxen_flow {
    VOXEN_FLOW_ROWS,         /**< Row by row. */
    VOXEN_FLOW_WINDOW,       /**< Through a kernel map. It takes a window's attributes. */
    VOXEN_FLOW_TO_VOXELS,    /**< From the points of a point map. */
    VOXEN_FLOW_TO_POINTS,    /**< From voxels. A second input may have its own point map. */
    VOXEN_FLOW_AMONG_POINTS, /**< From points to points. A second input is on the voxels. */
    VOXEN_FLOW_ORDER,        /**< Among the rows of a map, along a curve. Only in a network. */
} voxen_flow;

typedef struct voxen_operator_info {
    const char *name;
    const char *summary;    /**< For the manual, as is the next. */
    const char *parameters; /**< Null if it has none. */
    int32_t min_inputs, max_inputs;
    voxen_flow flow;
    const voxen_attribute_spec *attributes; /**< Up to one without a name. May be null. */
} voxen_operator_info;

/** Null beyond the last. */
VOXEN_API const voxen_operator_info *voxen_operator_at(int32_t index);

/** The maps that a node works along. With a kernel map, the point maps are those from the rows of
 * its input and of its result to their sites, where several rows have one site. */
typedef struct voxen_maps {
    voxen_kernel_map *kernel_map;
    voxen_point_map *point_maps[2];
    struct voxen_order *order; /**< The library's own. */
} voxen_maps;

/** One call of a small network, whose first operator alone needs maps. The caller brings those and
 * all memory, so the network's own axes, parameters and device do not matter. */
typedef struct voxen_application {
    voxen_maps maps;
    uint32_t mode;
    uint64_t seed;
    voxen_device_collective collective; /**< May be null. */
    void *collective_user;
    /** One for each node, or all zeros. Forward: the inputs, the output, and with gradients those
     * that voxen_net_keeps(). Backward: the latter. */
    const voxen_matrix *values;
    /** One dense row for each parameter. Backward, running statistics may be all zeros. */
    const voxen_matrix *parameters;
    /** With gradients, one row of voxen_net_saved_count() values: f64 beside f64, and else f32. */
    voxen_matrix saved;
} voxen_application;

/** Whether the backward pass reads that value. */
VOXEN_API bool voxen_net_keeps(const voxen_net *net, voxen_value value);
VOXEN_API int64_t voxen_net_saved_count(const voxen_net *net);

/** Whether the node's result, less its bias, is linear in its inputs and in its weights. */
VOXEN_API bool voxen_net_is_linear(const voxen_net *net, voxen_value value);

VOXEN_API voxen_status voxen_net_apply(voxen_context *ctx, voxen_net *net,
                                       const voxen_application *application);

/** Overwrites the gradients of the inputs and of the parameters, but for those that are all zeros.
 */
VOXEN_API voxen_status voxen_net_apply_backward(voxen_context *ctx, voxen_net *net,
                                                const voxen_application *application,
                                                const voxen_matrix *grad_inputs,
                                                const voxen_matrix *grad_parameters,
                                                const voxen_matrix *grad_output);

/** The node that declares a parameter. */
VOXEN_API voxen_value voxen_net_parameter_node(const voxen_net *net, int32_t index);

/** Replaces a node's attribute "upper" for the passes to come. */
VOXEN_API voxen_status voxen_net_set_upper(voxen_context *ctx, voxen_net *net, voxen_value node,
                                           const int32_t *upper);

/** Says that in the passes to come, the rows of that input are the points of `duplicates`, whose
 * voxels are its map's rows. Null says that they are the map's. It must outlive those runs. */
VOXEN_API void voxen_net_set_duplicates(voxen_net *net, int32_t input, voxen_point_map *duplicates);

/** Makes convolutions read only the first of a site's rows, where they would add them up. */
VOXEN_API voxen_status voxen_duplicates_read_first(voxen_context *ctx, voxen_point_map *duplicates);

/** Where a layer's output map comes from, if the layer is not given one. */
typedef enum voxen_output_origin {
    VOXEN_OUTPUT_STRIDED,   /**< The map with the input's id, which is made if it is missing. */
    VOXEN_OUTPUT_FINER,     /**< Likewise with the empty id. */
    VOXEN_OUTPUT_GENERATED, /**< A new one. */
} voxen_output_origin;

typedef struct voxen_window_output {
    voxen_output_origin origin;
    int32_t tensor_stride[VOXEN_MAX_DIMS];
} voxen_window_output;

/** The rule that voxen_kernel_map_from_window() follows, for an input of this tensor stride. */
VOXEN_API voxen_status voxen_find_window_output(voxen_context *ctx, voxen_window_output *output,
                                                const voxen_window *window, int32_t dims,
                                                const int32_t *tensor_stride);

/** voxen_map_insert() without options, which gives VOXEN_ERR_RANGE unless each column of each
 * point, the batch index too, lies in [0, extent[column]). */
VOXEN_API voxen_status voxen_map_insert_within(voxen_context *ctx, voxen_manager *manager,
                                               voxen_map **map, voxen_point_map **point_map,
                                               const voxen_matrix *points, const int32_t *extent);

/** Writes the least and the greatest value of each of the four columns of a map with three axes to
 * the host, or zeros without rows. The first call for a map waits for the stream. */
VOXEN_API voxen_status voxen_map_span(voxen_context *ctx, voxen_map *map, int32_t *lowest,
                                      int32_t *highest);

/** A new map with the same sites, sorted by batch index, x, y and z. It waits for the stream, and
 * fails where voxen_map_order() would. */
VOXEN_API voxen_status voxen_map_sort(voxen_context *ctx, voxen_map **sorted, voxen_map *map);

/** The arrays of a point map that the caller has made. All are dense. */
typedef struct voxen_lent_links {
    int64_t voxel_count, point_count;
    /** i32 [point_count, a power of two]: each point's voxels, or -1. It may be null beside
     * `starts`, and the map then serves only to reduce points into voxels, without gradients. */
    const voxen_matrix *voxels;
    const voxen_matrix *weights; /**< f32 or f64, shaped as `voxels`. May be null. */
    /** Both null, or the i32 rows [1, voxel_count + 1] and [1, point_count] that
     * voxen_point_map_members() would find, which spares the sort. Each point has one voxel. */
    const voxen_matrix *starts, *members;
} voxen_lent_links;

/** A point map on the caller's memory, which must outlive it and stay as it is. Nothing is copied
 * and nothing waits, so the values are NOT checked: one out of range reads foreign memory. */
VOXEN_API voxen_status voxen_point_map_borrow(voxen_context *ctx, voxen_point_map **point_map,
                                              const voxen_lent_links *lent);

/** voxen_quantize() with VOXEN_REDUCE_MAX, which also writes the first point that has each maximum,
 * or -1, to the dense i32 matrix `winners`. */
VOXEN_API voxen_status voxen_quantize_winners(voxen_context *ctx, voxen_point_map *point_map,
                                              const voxen_matrix *voxels,
                                              const voxen_matrix *winners,
                                              const voxen_matrix *points);

/** Spares each matrix the question to the driver whether it is on the device that it names. */
VOXEN_API void voxen_context_trust_addresses(voxen_context *ctx);

#endif
