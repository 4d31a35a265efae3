/* Running a model file on a cloud, and writing what it predicts. */
#ifndef TOOLS_PIPELINE_PREDICT_H
#define TOOLS_PIPELINE_PREDICT_H

#include "dataset.h"

/* Loads a model that has preprocessing and classes. The caller destroys it, even on failure. */
cli_status predict_open_model(voxen_context *ctx, voxen_model **model, const char *path);

/* Gives each point's class, in memory that the caller frees. `path` is for messages. */
cli_status predict_classes(voxen_context *ctx, voxen_model *model, int32_t **classes,
                           const voxen_cloud *cloud, const char *path);

/* Writes the cloud with each class's code as "label". Labels that it had become "true_label", and
 * a cloud without colours gets those of the classes. */
cli_status predict_write(const char *path, const voxen_cloud *cloud, const int32_t *classes,
                         const voxen_model_info *info);

#endif
