/* Running a model on a cloud, and writing what it predicts. */
#ifndef TOOLS_PIPELINE_PREDICT_H
#define TOOLS_PIPELINE_PREDICT_H

#include "dataset.h"

#define CONFIDENCE_FIELD "label_confidence"

typedef struct predictor {
    voxen_context *ctx;
    voxen_net *net;
    const voxen_model_info *info;
    int64_t memory_mib, overlap; /* 0 for the defaults. */
    bool shows_progress;
} predictor;

#define TILING_OPTIONS(self)                                                                       \
    {"--memory", "MIB",          "for one tile (default: 1024, or 4096 on a GPU)",                 \
     .min = 1,   .max = 1 << 24, .integer = &(self)->memory_mib},                                  \
    {                                                                                              \
        "--overlap", "VOXELS", "seen around each tile (default: 64)", .min = 1, .max = 1 << 16,    \
                                                                      .integer = &(self)->overlap  \
    }

/* Loads a model that has preprocessing and classes into `self`, which has its context. The caller
 * destroys the model, even on failure. */
cli_status predict_open_model(predictor *self, voxen_model **model, const char *path);

/* Warns of fields whose values the model has not seen the like of. */
void predict_check_scales(const predictor *self, const voxen_cloud *cloud, const char *path);

/* Starts zeroed. */
typedef struct prediction {
    int32_t *classes; /* Negative for a point that is not finite. */
    float *confidence;
} prediction;

/* The caller frees `result`, even on failure. `path` is for messages. */
cli_status predict_classes(const predictor *self, prediction *result, const voxen_cloud *cloud,
                           bool with_confidence, const char *path);
void prediction_free(prediction *result);

/* Puts each class's code into the cloud's label field, which is added if need be, and writes the
 * cloud. In PLY, one without colours gets those of the classes. */
cli_status predict_write(const char *path, voxen_cloud *cloud, const prediction *result,
                         const voxen_model_info *info, const reading *how);

#endif
