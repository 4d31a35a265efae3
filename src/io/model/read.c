#include "model.h"

#include <stdlib.h>
#include <string.h>

enum { MOMENTS_PER_WEIGHT = 2 };

struct voxen_model {
    voxen_net *net;
    voxen_model_info info;
    voxen_preprocessing preprocessing;
    voxen_optimizer_state checkpoint; /* Its moments are on the host, or absent. */
    io_arena arena;
    json_t *strings; /* A list of the JSON values that `info` points into. */
};

typedef struct loader {
    voxen_context *ctx;
    voxen_model *model;
    io_safetensors file;
    json_t *metadata;
    voxen_error *error;
} loader;

static const char *text_of(const loader *load, const char *key)
{
    return json_string_value(json_object_get(load->metadata, key));
}

static voxen_status check_version(const loader *load)
{
    const char *version = text_of(load, MODEL_KEY_FORMAT);
    if (!version)
        return io_damaged(load->error, "not a Voxen model: its metadata has no " MODEL_KEY_FORMAT);
    if (version[0] < '0' + MODEL_FIRST_VERSION || version[0] > '0' + MODEL_LATEST_VERSION ||
        version[1])
        return io_fail(
            load->error, VOXEN_ERR_UNSUPPORTED,
            "the model has format version %s, but Voxen %s reads up to version %d; use a "
            "newer release",
            version, voxen_version(), MODEL_LATEST_VERSION);
    return VOXEN_OK;
}

static voxen_status read_graph(loader *load, json_t *json)
{
    return voxen_io_graph_from_json(load->ctx, &load->model->net, json, load->error);
}

static voxen_status read_preprocessing(loader *load, json_t *json)
{
    voxen_model_info *info = &load->model->info;
    IO_TRY(voxen_io_preprocessing_from_json(&load->model->arena, info, json, load->error));
    if (info->from_lowest || info->grid)
        info->struct_size = sizeof *info;
    return VOXEN_OK;
}

static voxen_status read_classes(loader *load, json_t *json)
{
    return voxen_io_classes_from_json(&load->model->arena, &load->model->info, json, load->error);
}

static voxen_status read_data(loader *load, json_t *json)
{
    load->model->info.struct_size = sizeof load->model->info;
    return voxen_io_data_from_json(&load->model->arena, &load->model->info, json, load->error);
}

static voxen_status read_ports(loader *load, json_t *json)
{
    voxen_model *model = load->model;
    model->info.struct_size = sizeof model->info;
    return voxen_io_ports_from_json(&model->arena, &model->info, json, voxen_net_dims(model->net),
                                    load->error);
}

static voxen_status read_counters(loader *load, json_t *json)
{
    voxen_optimizer_state *state = &load->model->checkpoint;
    json_int_t steps, skipped, stable;
    IO_TRY(voxen_io_json_unpack(load->error, json, "{sI sI sI sF !}", "steps", &steps,
                                "skipped_steps", &skipped, "stable_steps", &stable, "loss_scale",
                                &state->loss_scale));
    if (skipped < 0 || skipped > steps || stable < 0 || stable > steps || !(state->loss_scale > 0))
        return io_damaged(load->error, "impossible counters");
    state->steps = steps;
    state->skipped_steps = skipped;
    state->stable_steps = stable;
    return VOXEN_OK;
}

/* Does nothing if the key is absent. */
static voxen_status read_part(loader *load, const char *key,
                              voxen_status (*read)(loader *load, json_t *json))
{
    if (!json_object_get(load->metadata, key))
        return VOXEN_OK;
    json_error_t reason;
    json_t *json = json_loads(text_of(load, key), JSON_REJECT_DUPLICATES, &reason);
    if (!json)
        return io_damaged(load->error, "damaged: %s is not JSON text: %s", key, reason.text);
    if (json_array_append_new(load->model->strings, json) != 0)
        return io_no_memory(load->error);
    return io_in_file(load->error, key, read(load, json));
}

static voxen_status read_metadata(loader *load)
{
    voxen_model *model = load->model;
    IO_TRY(check_version(load));
    IO_TRY(read_part(load, MODEL_KEY_GRAPH, read_graph));
    if (!model->net)
        return io_damaged(load->error, "damaged: the metadata has no " MODEL_KEY_GRAPH);
    IO_TRY(read_part(load, MODEL_KEY_PREPROCESSING, read_preprocessing));
    IO_TRY(read_part(load, MODEL_KEY_CLASSES, read_classes));
    IO_TRY(read_part(load, MODEL_KEY_DATA, read_data));
    IO_TRY(read_part(load, MODEL_KEY_PORTS, read_ports));
    IO_TRY(read_part(load, MODEL_KEY_OPTIMIZER, read_counters));
    if (json_array_append(model->strings, load->metadata) != 0)
        return io_no_memory(load->error);
    model->info.training = text_of(load, MODEL_KEY_TRAINING);

    const voxen_model_info *info = &model->info;
    model->preprocessing = (voxen_preprocessing){
        sizeof model->preprocessing, info->voxel_size, info->feature_count, info->features,
        info->from_lowest,           info->unit,       info->grid};

    voxen_model_info checked;
    bool valid = voxen_io_check_info(&checked, &model->info, model->net, load->error) == VOXEN_OK;
    return valid ? VOXEN_OK : VOXEN_ERR_FORMAT;
}

static voxen_status read_moments(loader *load, io_tensor *tensor, int64_t weights)
{
    const int64_t shape[] = {MOMENTS_PER_WEIGHT, weights};
    io_tensor found = {MODEL_TENSOR_MOMENTS, COUNT_OF(shape), .shape = shape};
    IO_TRY(voxen_safetensors_find(&load->file, &found, load->error));
    tensor->values = found.values;

    void *copy = voxen_io_arena_array(&load->model->arena, io_tensor_bytes(&found), 1);
    if (!copy)
        return io_no_memory(load->error);
    memcpy(copy, found.values.data, io_tensor_bytes(&found));
    load->model->checkpoint.moments =
        voxen_host_matrix(copy, MOMENTS_PER_WEIGHT, weights, found.values.dtype);
    return VOXEN_OK;
}

/* `tensors` has room for the parameters and the moments. */
static voxen_status find_tensors(loader *load, io_tensor *tensors)
{
    int32_t count = voxen_net_parameter_count(load->model->net);
    int64_t weights = 0;
    for (int32_t i = 0; i < count; i++) {
        const voxen_parameter *parameter = voxen_net_parameter(load->model->net, i);
        tensors[i] = (io_tensor){parameter->name, parameter->rank, .shape = parameter->shape};
        IO_TRY(voxen_safetensors_find(&load->file, &tensors[i], load->error));
        weights += parameter->trainable ? tensors[i].values.cols : 0;
    }
    if (text_of(load, MODEL_KEY_OPTIMIZER))
        IO_TRY(read_moments(load, &tensors[count++], weights));

    const char *recorded = text_of(load, MODEL_KEY_CHECKSUM);
    char actual[MODEL_CHECKSUM_SIZE];
    voxen_io_checksum(actual, load->metadata, tensors, count);
    if (recorded && strcmp(recorded, actual) != 0)
        return io_damaged(load->error, "damaged: the checksum is %s, but the file records %s",
                          actual, recorded);
    return VOXEN_OK;
}

/* Device memory is taken only after the file has proved to hold every tensor. */
static voxen_status read_parameters(loader *load)
{
    voxen_net *net = load->model->net;
    int32_t count = voxen_net_parameter_count(net);
    io_tensor *tensors =
        voxen_io_arena_array(&load->model->arena, (size_t)count + 1, sizeof *tensors);
    if (!tensors)
        return io_no_memory(load->error);
    IO_TRY(find_tensors(load, tensors));

    voxen_dtype dtype = tensors[0].values.dtype == VOXEN_F64 ? VOXEN_F64 : VOXEN_F32;
    IO_TRY_ENGINE(load->error, load->ctx, voxen_net_initialize(load->ctx, net, dtype, 0));
    for (int32_t i = 0; i < count; i++) {
        const voxen_matrix *to = &voxen_net_parameter(net, i)->value;
        voxen_matrix from =
            voxen_host_matrix(tensors[i].values.data, to->rows, to->cols, tensors[i].values.dtype);
        IO_TRY_ENGINE(load->error, load->ctx, voxen_matrix_copy(load->ctx, to, &from));
    }
    return VOXEN_OK;
}

static voxen_status read_model(loader *load)
{
    /* A program of the first release that copies the struct has no room for the later members. */
    load->model->info.struct_size = offsetof(voxen_model_info, unit);
    load->model->strings = json_array();
    IO_TRY(voxen_safetensors_open(&load->file, load->error));
    load->metadata = json_object_get(load->file.header, SAFETENSORS_METADATA);
    IO_TRY(read_metadata(load));
    return read_parameters(load);
}

/* Takes over the bytes. */
static voxen_status parse(voxen_context *ctx, voxen_model **model, io_bytes bytes,
                          voxen_error *error)
{
    loader load = {ctx, calloc(1, sizeof(voxen_model)), .file.tensors = bytes, .error = error};
    const voxen_status status = load.model ? read_model(&load) : io_no_memory(error);
    voxen_safetensors_close(&load.file);
    if (status == VOXEN_OK)
        *model = load.model;
    else
        voxen_model_destroy(load.model);
    return status;
}

voxen_status voxen_model_read(voxen_context *ctx, voxen_model **model, const char *path,
                              voxen_error *error)
{
    IO_CHECK_NOT_NULL(error, model);
    *model = NULL;
    IO_CHECK_NOT_NULL(error, ctx);
    IO_CHECK_NOT_NULL(error, path);
    io_bytes bytes;
    const voxen_status status = voxen_io_read_file(&bytes, path, error);
    return io_in_file(error, path, status == VOXEN_OK ? parse(ctx, model, bytes, error) : status);
}

voxen_status voxen_model_read_memory(voxen_context *ctx, voxen_model **model, const void *data,
                                     size_t size, voxen_error *error)
{
    IO_CHECK_NOT_NULL(error, model);
    *model = NULL;
    IO_CHECK_NOT_NULL(error, ctx);
    IO_CHECK_NOT_NULL(error, data);
    const io_bytes bytes = {size < SIZE_MAX ? calloc(size + 1, 1) : NULL, size};
    if (!bytes.data)
        return io_no_memory(error);
    memcpy(bytes.data, data, size);
    return parse(ctx, model, bytes, error);
}

void voxen_model_destroy(voxen_model *model)
{
    if (!model)
        return;
    voxen_net_destroy(model->net);
    voxen_io_arena_free(&model->arena);
    json_decref(model->strings);
    free(model);
}

voxen_net *voxen_model_get_net(voxen_model *model)
{
    return model ? model->net : NULL;
}

const voxen_model_info *voxen_model_get_info(const voxen_model *model)
{
    return model ? &model->info : NULL;
}

const voxen_preprocessing *voxen_model_get_preprocessing(const voxen_model *model)
{
    return model && model->info.feature_count ? &model->preprocessing : NULL;
}

const voxen_port *voxen_model_find_output(const voxen_model *model, const char *name)
{
    for (int32_t i = 0; model && name && i < model->info.output_count; i++)
        if (strcmp(model->info.outputs[i].name, name) == 0)
            return &model->info.outputs[i];
    return NULL;
}

voxen_status voxen_model_resume(voxen_context *ctx, const voxen_model *model,
                                voxen_optimizer *optimizer, voxen_error *error)
{
    IO_CHECK_NOT_NULL(error, ctx);
    IO_CHECK_NOT_NULL(error, model);
    IO_CHECK_NOT_NULL(error, optimizer);
    const voxen_optimizer_state *saved = &model->checkpoint;
    if (!saved->moments.data)
        return io_fail(error, VOXEN_ERR_NOT_FOUND,
                       "the model is no checkpoint: it holds no optimiser state");
    voxen_optimizer_state *state = voxen_optimizer_get_state(optimizer);
    IO_TRY_ENGINE(error, ctx, voxen_matrix_copy(ctx, &state->moments, &saved->moments));
    state->steps = saved->steps;
    state->skipped_steps = saved->skipped_steps;
    state->stable_steps = saved->stable_steps;
    state->loss_scale = saved->loss_scale;
    return VOXEN_OK;
}
