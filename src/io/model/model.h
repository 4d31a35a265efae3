/* The parts of a model file, which docs/model-format.md specifies. */
#ifndef VOXEN_IO_MODEL_MODEL_H
#define VOXEN_IO_MODEL_MODEL_H

#include "safetensors.h"

/* A file gets the earliest version that holds all of it. Each is named for what it adds. */
enum {
    MODEL_FIRST_VERSION = 1,
    MODEL_DATA_VERSION,
    MODEL_LOWEST_VERSION,
    MODEL_DETECTOR_VERSION,
    MODEL_LATEST_VERSION = MODEL_DETECTOR_VERSION,
};

#define MODEL_KEY_FORMAT "voxen.format"
#define MODEL_KEY_GRAPH "voxen.graph"
#define MODEL_KEY_PREPROCESSING "voxen.preprocessing"
#define MODEL_KEY_CLASSES "voxen.classes"
#define MODEL_KEY_DATA "voxen.data"
#define MODEL_KEY_PORTS "voxen.ports"
#define MODEL_KEY_TRAINING "voxen.training"
#define MODEL_KEY_OPTIMIZER "voxen.optimizer"
#define MODEL_KEY_CHECKSUM "voxen.checksum"
#define MODEL_TENSOR_MOMENTS "voxen.moments"

/* Owns what is allocated through it. Starts zeroed. */
typedef struct io_arena {
    struct io_block *blocks;
} io_arena;

/* Zeroed memory, or null. */
void *voxen_io_arena_array(io_arena *arena, size_t count, size_t size);
void voxen_io_arena_free(io_arena *arena);

/* Appends `item` and returns `array`. If either is null, releases both and returns null. */
json_t *voxen_io_json_append(json_t *array, json_t *item);
json_t *voxen_io_json_from_numbers(const double *values, int32_t count);
json_t *voxen_io_json_from_integers(const int32_t *values, int32_t count);
voxen_status voxen_io_json_to_integers(io_arena *arena, const int32_t **values, int32_t *count,
                                       const json_t *array, voxen_error *error);

/* json_unpack() with messages. In an object that ends in '!', an unknown key is an error. */
voxen_status voxen_io_json_unpack(voxen_error *error, json_t *value, const char *format, ...);

/* The functions that make JSON return null if memory runs out or a name is not UTF-8. */
json_t *voxen_io_graph_to_json(const voxen_net *net);
json_t *voxen_io_preprocessing_to_json(const voxen_model_info *info);
json_t *voxen_io_classes_to_json(const voxen_model_info *info);
json_t *voxen_io_data_to_json(const voxen_model_info *info);
json_t *voxen_io_ports_to_json(const voxen_model_info *info, int32_t dims);

/* Builds and finishes the network. The caller destroys it, even after a failure. */
voxen_status voxen_io_graph_from_json(voxen_context *ctx, voxen_net **net, json_t *graph,
                                      voxen_error *error);

/* These fill their part of `info`, which then points into the arena and into the JSON. */
voxen_status voxen_io_preprocessing_from_json(io_arena *arena, voxen_model_info *info, json_t *json,
                                              voxen_error *error);
voxen_status voxen_io_classes_from_json(io_arena *arena, voxen_model_info *info, json_t *json,
                                        voxen_error *error);
voxen_status voxen_io_data_from_json(io_arena *arena, voxen_model_info *info, json_t *json,
                                     voxen_error *error);
voxen_status voxen_io_ports_from_json(io_arena *arena, voxen_model_info *info, json_t *json,
                                      int32_t dims, voxen_error *error);

voxen_status voxen_io_check_ports(const voxen_model_info *info, const voxen_net *net,
                                  int32_t input_count, voxen_error *error);

/* Copies the caller's `given` and checks it, against `net` too unless that is null. */
voxen_status voxen_io_check_info(voxen_model_info *info, const voxen_model_info *given,
                                 const voxen_net *net, voxen_error *error);

enum { MODEL_CHECKSUM_SIZE = sizeof "01234567" };

/* The CRC-32 of the metadata that affects results and of the tensors, in hexadecimal. */
void voxen_io_checksum(char text[MODEL_CHECKSUM_SIZE], const json_t *metadata,
                       const io_tensor *tensors, int32_t count);

#endif
