/* Accuracy and intersection over union, pooled over clouds. */
#ifndef TOOLS_PIPELINE_SCORES_H
#define TOOLS_PIPELINE_SCORES_H

#include "predict.h"

/* Scores the model on every cloud and prints a table, or one JSON object. That also gets the
 * members of `extra`, which may be null and is released. */
cli_status report_scores(voxen_context *ctx, voxen_model *model, const dataset *set, bool json,
                         json_t *extra);

#endif
