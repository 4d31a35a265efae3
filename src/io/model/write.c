#include "model.h"

#include <stdlib.h>

/* Metadata values are strings, so JSON goes in as text. Releases `value`. */
static voxen_status put_json(json_t *metadata, const char *key, json_t *value, voxen_error *error)
{
    char *text = value ? json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY) : NULL;
    bool stored = text && json_object_set_new(metadata, key, json_string(text)) == 0;
    free(text);
    json_decref(value);
    return stored ? VOXEN_OK
                  : io_fail(error, VOXEN_ERR_ARGUMENT,
                            "cannot store %s: a name is not UTF-8, or memory ran out", key);
}

static voxen_status put_text(json_t *metadata, const char *key, const char *text,
                             voxen_error *error)
{
    if (json_object_set_new(metadata, key, json_string(text)) != 0)
        return io_fail(error, VOXEN_ERR_ARGUMENT,
                       "cannot store %s: it is not UTF-8, or memory ran out", key);
    return VOXEN_OK;
}

static voxen_status describe(json_t *metadata, const voxen_net *net, const voxen_model_info *info,
                             const voxen_optimizer_state *state, voxen_error *error)
{
    const bool has_data = info->unit > 0 || info->density.high > 0 || info->ranges;
    const int version = info->grid || info->output_count           ? MODEL_DETECTOR_VERSION
                        : info->feature_count && info->from_lowest ? MODEL_LOWEST_VERSION
                        : has_data                                 ? MODEL_DATA_VERSION
                                                                   : MODEL_FIRST_VERSION;
    IO_TRY(put_json(metadata, MODEL_KEY_FORMAT, json_integer(version), error));
    IO_TRY(put_json(metadata, MODEL_KEY_GRAPH, voxen_io_graph_to_json(net), error));
    if (info->feature_count)
        IO_TRY(put_json(metadata, MODEL_KEY_PREPROCESSING, voxen_io_preprocessing_to_json(info),
                        error));
    if (info->class_count)
        IO_TRY(put_json(metadata, MODEL_KEY_CLASSES, voxen_io_classes_to_json(info), error));
    if (has_data)
        IO_TRY(put_json(metadata, MODEL_KEY_DATA, voxen_io_data_to_json(info), error));
    if (info->output_count)
        IO_TRY(put_json(metadata, MODEL_KEY_PORTS,
                        voxen_io_ports_to_json(info, voxen_net_dims(net)), error));
    if (info->training)
        IO_TRY(put_text(metadata, MODEL_KEY_TRAINING, info->training, error));
    if (!state)
        return VOXEN_OK;
    json_t *counters = json_pack("{sI sI sI sf}", "steps", (json_int_t)state->steps,
                                 "skipped_steps", (json_int_t)state->skipped_steps, "stable_steps",
                                 (json_int_t)state->stable_steps, "loss_scale", state->loss_scale);
    return put_json(metadata, MODEL_KEY_OPTIMIZER, counters, error);
}

static voxen_status download(voxen_context *ctx, io_arena *arena, io_tensor *tensor,
                             const voxen_matrix *source, voxen_error *error)
{
    if (!source->data)
        return io_fail(error, VOXEN_ERR_ARGUMENT,
                       "'%s' has no values; initialise or bind the parameters", tensor->name);
    tensor->values = voxen_host_matrix(NULL, source->rows, source->cols, source->dtype);
    tensor->values.data = voxen_io_arena_array(arena, io_tensor_bytes(tensor), 1);
    if (!tensor->values.data)
        return io_no_memory(error);
    return io_engine(error, ctx, voxen_matrix_copy(ctx, &tensor->values, source));
}

static voxen_status write_model(voxen_context *ctx, io_arena *arena, json_t *metadata,
                                const char *path, const voxen_net *net,
                                const voxen_optimizer_state *state, voxen_error *error)
{
    int32_t count = voxen_net_parameter_count(net);
    io_tensor *tensors = voxen_io_arena_array(arena, (size_t)count + 1, sizeof *tensors);
    if (!tensors)
        return io_no_memory(error);
    for (int32_t i = 0; i < count; i++) {
        const voxen_parameter *parameter = voxen_net_parameter(net, i);
        tensors[i] = (io_tensor){parameter->name, parameter->rank, .shape = parameter->shape};
        IO_TRY(download(ctx, arena, &tensors[i], &parameter->value, error));
    }
    int64_t moments_shape[] = {state ? state->moments.rows : 0, state ? state->moments.cols : 0};
    if (state) {
        tensors[count] =
            (io_tensor){MODEL_TENSOR_MOMENTS, COUNT_OF(moments_shape), .shape = moments_shape};
        IO_TRY(download(ctx, arena, &tensors[count++], &state->moments, error));
    }

    char checksum[MODEL_CHECKSUM_SIZE];
    voxen_io_checksum(checksum, metadata, tensors, count);
    IO_TRY(put_text(metadata, MODEL_KEY_CHECKSUM, checksum, error));
    return voxen_safetensors_write(path, metadata, tensors, count, error);
}

voxen_status voxen_model_write(voxen_context *ctx, const char *path, const voxen_net *net,
                               const voxen_model_info *info, voxen_optimizer *optimizer,
                               voxen_error *error)
{
    IO_CHECK_NOT_NULL(error, ctx);
    IO_CHECK_NOT_NULL(error, path);
    IO_CHECK_NOT_NULL(error, net);
    voxen_model_info checked;
    IO_TRY(voxen_io_check_info(&checked, info, net, error));
    const voxen_optimizer_state *state = optimizer ? voxen_optimizer_get_state(optimizer) : NULL;

    io_arena arena = {0};
    json_t *metadata = json_object();
    voxen_status status = describe(metadata, net, &checked, state, error);
    if (status == VOXEN_OK)
        status = write_model(ctx, &arena, metadata, path, net, state, error);
    json_decref(metadata);
    voxen_io_arena_free(&arena);
    return io_in_file(error, path, status);
}
