/* Parameters: declaring them, and giving them the network's memory or the caller's. */
#include "core/check.h"
#include "core/dtype.h"
#include "core/matrix.h"
#include "core/random.h"
#include "net/graph.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Far beyond any memory, and far from overflowing a size in bytes. */
static const double max_elements = 0x1p48;

static voxen_stored_parameter *find(const voxen_net *net, const char *name)
{
    for (int32_t i = 0; i < net->parameter_count; i++)
        if (strcmp(net->parameters[i]->name, name) == 0)
            return net->parameters[i];
    return NULL;
}

static int64_t all_elements(const voxen_net *net)
{
    return voxen_trainable_elements(net) + net->elements[VOXEN_PARAMETER_STATISTIC];
}

static voxen_parameter describe(const voxen_net *net, const voxen_parameter_spec *spec,
                                const char *name)
{
    voxen_parameter view = {
        .name = name, .rank = spec->rank, .trainable = spec->kind != VOXEN_PARAMETER_STATISTIC};
    memcpy(view.shape, spec->shape, sizeof view.shape);
    int64_t rows = 1;
    for (int32_t axis = 0; axis < spec->rank - 1; axis++)
        rows *= spec->shape[axis];
    view.value = voxen_device_matrix(net->ctx, NULL, rows, spec->shape[spec->rank - 1], VOXEN_F32);
    view.gradient = view.value;
    return view;
}

static voxen_status declare(voxen_context *ctx, voxen_net *net, voxen_vertex *vertex,
                            const voxen_parameter_spec *spec)
{
    if (!vertex->node.name[0])
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "a node with parameters needs a name");
    double elements = 1;
    for (int32_t axis = 0; axis < spec->rank; axis++)
        elements *= (double)spec->shape[axis];
    if (elements + (double)all_elements(net) > max_elements)
        return voxen_fail(ctx, VOXEN_ERR_RANGE, "%g more parameters are too many", elements);

    voxen_stored_parameter **list =
        voxen_grow(ctx, net->parameters, net->parameter_count, sizeof(voxen_stored_parameter *));
    if (!list)
        return VOXEN_ERR_MEMORY;
    net->parameters = list;
    const size_t name_bytes = strlen(vertex->node.name) + strlen(spec->suffix) + sizeof ".";
    voxen_stored_parameter *parameter =
        voxen_host_allocate(ctx, 1, sizeof *parameter + name_bytes, "a parameter");
    if (!parameter)
        return VOXEN_ERR_MEMORY;
    (void)snprintf(parameter->name, name_bytes, "%s.%s", vertex->node.name, spec->suffix);
    if (find(net, parameter->name)) {
        voxen_set_message(ctx, "there is already a parameter \"%s\"", parameter->name);
        free(parameter);
        return VOXEN_ERR_ARGUMENT;
    }
    parameter->spec = *spec;
    parameter->owner = vertex->value;
    parameter->view = describe(net, spec, parameter->name);
    list[net->parameter_count++] = parameter;
    net->elements[spec->kind] += voxen_parameter_elements(parameter);
    return VOXEN_OK;
}

voxen_status voxen_declare_parameters(voxen_context *ctx, voxen_net *net, voxen_vertex *vertex)
{
    vertex->first_parameter = net->parameter_count;
    for (int32_t i = 0; i < vertex->layer.parameter_count; i++)
        VOXEN_TRY(declare(ctx, net, vertex, &vertex->layer.parameters[i]));
    return VOXEN_OK;
}

void voxen_lay_out_parameters(voxen_net *net)
{
    int64_t next[VOXEN_PARAMETER_KIND_COUNT] = {0};
    for (int kind = 1; kind < VOXEN_PARAMETER_KIND_COUNT; kind++)
        next[kind] = next[kind - 1] + net->elements[kind - 1];
    for (int32_t i = 0; i < net->parameter_count; i++) {
        voxen_stored_parameter *parameter = net->parameters[i];
        parameter->offset = next[parameter->spec.kind];
        next[parameter->spec.kind] += voxen_parameter_elements(parameter);
    }
}

int32_t voxen_net_parameter_count(const voxen_net *net)
{
    return net ? net->parameter_count : 0;
}

const voxen_parameter *voxen_net_parameter(const voxen_net *net, int32_t index)
{
    const bool exists = index >= 0 && index < voxen_net_parameter_count(net);
    return exists ? &net->parameters[index]->view : NULL;
}

voxen_value voxen_net_parameter_node(const voxen_net *net, int32_t index)
{
    return voxen_net_parameter(net, index) ? net->parameters[index]->owner : VOXEN_NO_VALUE;
}

voxen_status voxen_check_parameters(voxen_context *ctx, const voxen_net *net)
{
    for (int32_t i = 0; i < net->parameter_count; i++)
        if (!net->parameters[i]->view.value.data)
            return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                              "parameter \"%s\" has no data: call voxen_net_initialize() or "
                              "voxen_net_bind()",
                              net->parameters[i]->name);
    return VOXEN_OK;
}

voxen_status voxen_check_precision(voxen_context *ctx, const voxen_net *net, voxen_dtype dtype)
{
    VOXEN_TRY(voxen_check_parameters(ctx, net));
    for (int32_t i = 0; i < net->parameter_count; i++) {
        const voxen_dtype own = voxen_dtype_of(net->vertices[net->parameters[i]->owner], dtype);
        if (net->dtype != voxen_wide_dtype(own))
            return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "%s features need %s parameters, not %s",
                              voxen_dtype_name(own), voxen_dtype_name(voxen_wide_dtype(own)),
                              voxen_dtype_name(net->parameters[i]->view.value.dtype));
    }
    return VOXEN_OK;
}

static void *place_in(const voxen_net *net, const voxen_buffer *flat,
                      const voxen_stored_parameter *parameter)
{
    return (char *)flat->data + (size_t)parameter->offset * voxen_dtype_size(net->dtype);
}

voxen_status voxen_provide_gradients(voxen_context *ctx, voxen_net *net)
{
    const int64_t count = voxen_trainable_elements(net);
    for (int32_t i = 0; i < net->parameter_count; i++) {
        voxen_stored_parameter *parameter = net->parameters[i];
        if (!parameter->view.trainable || parameter->view.gradient.data)
            continue;
        if (!net->gradients.data)
            VOXEN_TRY(voxen_buffer_allocate(ctx, &net->gradients,
                                            (size_t)count * voxen_dtype_size(net->dtype),
                                            "the parameters' gradients"));
        voxen_matrix gradient = parameter->view.gradient;
        gradient.data = place_in(net, &net->gradients, parameter);
        VOXEN_TRY(voxen_zero(ctx, &gradient));
        parameter->view.gradient = gradient;
    }
    return VOXEN_OK;
}

/* Changes the parameters' type. What the network owned in the old one is gone. */
static void retype(voxen_net *net, voxen_dtype dtype)
{
    if (dtype == net->dtype)
        return;
    voxen_net_free_buffer(net, &net->values);
    voxen_net_free_buffer(net, &net->gradients);
    net->dtype = dtype;
    net->updates++;
    for (int32_t i = 0; i < net->parameter_count; i++) {
        voxen_parameter *view = &net->parameters[i]->view;
        view->value.data = view->gradient.data = NULL;
        view->value.dtype = view->gradient.dtype = dtype;
    }
}

static voxen_status check_parameter_dtype(voxen_context *ctx, voxen_dtype dtype)
{
    if (dtype == VOXEN_F32 || dtype == VOXEN_F64)
        return VOXEN_OK;
    return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "parameters must be f32 or f64, not %s",
                      voxen_dtype_name(dtype));
}

static voxen_status refuse_second_dtype(voxen_context *ctx, const voxen_stored_parameter *other,
                                        voxen_dtype dtype)
{
    return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                      "all parameters must have one type if any is f64, but \"%s\" is %s, not %s",
                      other->name, voxen_dtype_name(other->view.value.dtype),
                      voxen_dtype_name(dtype));
}

/* Draws on the host, so that every back end gets the same values. */
static voxen_status draw(voxen_context *ctx, const voxen_net *net,
                         voxen_stored_parameter *parameter, uint64_t state)
{
    const size_t count = (size_t)voxen_parameter_elements(parameter);
    const size_t size = voxen_dtype_size(net->dtype);
    void *host = voxen_host_allocate(ctx, count, size, "initial values");
    if (!host)
        return VOXEN_ERR_MEMORY;
    for (size_t i = 0; i < count; i++) {
        const double unit = (double)(int64_t)(voxen_next_random(&state) >> 11) * 0x1p-52 - 1;
        const double value = parameter->spec.centre + parameter->spec.spread * unit;
        if (net->dtype == VOXEN_F32)
            ((float *)host)[i] = (float)value;
        else
            ((double *)host)[i] = value;
    }
    void *data = place_in(net, &net->values, parameter);
    const voxen_status status =
        voxen_copy_bytes(ctx, VOXEN_COPY_TO_DEVICE, data, host, count * size);
    free(host);
    if (status == VOXEN_OK)
        parameter->view.value.data = data;
    return status;
}

static voxen_status initialize(voxen_context *ctx, voxen_net *net, voxen_dtype dtype, uint64_t seed)
{
    VOXEN_TRY(voxen_net_enter(ctx, net));
    VOXEN_TRY(check_parameter_dtype(ctx, dtype));
    for (int32_t i = 0; i < net->parameter_count; i++)
        if (net->parameters[i]->bound && dtype != net->dtype)
            return refuse_second_dtype(ctx, net->parameters[i], dtype);

    voxen_net_thaw(net);
    retype(net, dtype);
    net->updates++;
    for (int32_t i = 0; i < net->parameter_count; i++) {
        /* Each has its own sequence, so binding one does not change the others. */
        const uint64_t state = voxen_next_random(&seed);
        if (net->parameters[i]->bound)
            continue;
        if (!net->values.data)
            VOXEN_TRY(voxen_buffer_allocate(ctx, &net->values,
                                            (size_t)all_elements(net) * voxen_dtype_size(dtype),
                                            "parameters"));
        VOXEN_TRY(draw(ctx, net, net->parameters[i], state));
    }
    for (int32_t value = 0; value < net->vertex_count; value++)
        net->vertices[value]->seed = voxen_next_random(&seed);
    return VOXEN_OK;
}

voxen_status voxen_net_initialize(voxen_context *ctx, voxen_net *net, voxen_dtype dtype,
                                  uint64_t seed)
{
    return VOXEN_CALL(ctx, initialize(ctx, net, dtype, seed));
}

static voxen_status check_dense(voxen_context *ctx, const char *name, const voxen_matrix *matrix,
                                const voxen_matrix *shape, voxen_dtype dtype)
{
    VOXEN_TRY(voxen_check_matrix(ctx, name, matrix, shape->rows, shape->cols, dtype));
    if (matrix->rows > 1 && matrix->stride != matrix->cols)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "%s must be dense, but its rows are padded",
                          name);
    return VOXEN_OK;
}

static voxen_status check_binding(voxen_context *ctx, const voxen_net *net,
                                  const voxen_stored_parameter *parameter,
                                  const voxen_matrix *value, const voxen_matrix *gradient)
{
    VOXEN_CHECK_NOT_NULL(ctx, value);
    VOXEN_TRY(voxen_check_float_dtype(ctx, "value", value->dtype));
    for (int32_t i = 0; voxen_wide_dtype(value->dtype) != net->dtype && i < net->parameter_count;
         i++)
        if (net->parameters[i] != parameter && net->parameters[i]->view.value.data)
            return refuse_second_dtype(ctx, net->parameters[i], value->dtype);
    VOXEN_TRY(check_dense(ctx, "value", value, &parameter->view.value, value->dtype));
    if (!gradient)
        return VOXEN_OK;
    if (!parameter->view.trainable)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "a running statistic has no gradient");
    VOXEN_TRY(check_dense(ctx, "gradient", gradient, &parameter->view.value, value->dtype));
    return voxen_check_disjoint(ctx, "gradient", gradient, "value", value);
}

static voxen_status bind_parameter(voxen_context *ctx, voxen_net *net, const char *name,
                                   const voxen_matrix *value, const voxen_matrix *gradient)
{
    VOXEN_TRY(voxen_net_enter(ctx, net));
    VOXEN_CHECK_NOT_NULL(ctx, name);
    voxen_stored_parameter *parameter = find(net, name);
    if (!parameter)
        return voxen_fail(ctx, VOXEN_ERR_NOT_FOUND, "the network has no parameter \"%s\"", name);
    const voxen_status status = check_binding(ctx, net, parameter, value, gradient);
    if (status != VOXEN_OK)
        return voxen_fail(ctx, status, "parameter \"%s\": %s", name, ctx->error.message);

    voxen_net_thaw(net);
    retype(net, voxen_wide_dtype(value->dtype));
    if (parameter->view.value.dtype != value->dtype)
        parameter->view.gradient.data = NULL;
    parameter->view.value.dtype = parameter->view.gradient.dtype = value->dtype;
    parameter->view.value.data = value->data;
    if (gradient)
        parameter->view.gradient.data = gradient->data;
    else if (parameter->gradient_bound)
        parameter->view.gradient.data = NULL;
    parameter->bound = true;
    parameter->gradient_bound = gradient != NULL;
    return VOXEN_OK;
}

voxen_status voxen_net_bind(voxen_context *ctx, voxen_net *net, const char *name,
                            const voxen_matrix *value, const voxen_matrix *gradient)
{
    return VOXEN_CALL(ctx, bind_parameter(ctx, net, name, value, gradient));
}
