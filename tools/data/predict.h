/* Running a model on a cloud. */
#ifndef TOOLS_DATA_PREDICT_H
#define TOOLS_DATA_PREDICT_H

#include "dataset.h"

enum { DEFAULT_OVERLAP = 64 };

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

/* Reads a model that has preprocessing and classes. The caller destroys it, even on failure. */
cli_status predict_read_model(voxen_context *ctx, voxen_model **model, const char *path);

/* Likewise, into `self`, which has its context. */
cli_status predict_open_model(predictor *self, voxen_model **model, const char *path);

/* Starts zeroed but for the first two members. */
typedef struct prediction {
    bool with_confidence, with_probabilities;
    int32_t *classes; /* Negative for a point that the network has not seen. */
    float *confidence;
    float *probabilities; /* Of each class, point by point. */
} prediction;

/* The caller frees `result`, even on failure. `path` is for messages. */
cli_status predict_classes(const predictor *self, prediction *result, const voxen_cloud *cloud,
                           const char *path);
void prediction_free(prediction *result);

#endif
