/* Accuracy and intersection over union, pooled over clouds. */
#ifndef TOOLS_PIPELINE_SCORES_H
#define TOOLS_PIPELINE_SCORES_H

#include "predict.h"

typedef struct summary {
    int64_t points;
    int present; /* Classes that occur in the truth. */
    double accuracy, miou;
} summary;

/* Scores a few clouds, spread over the set, and prints nothing. */
cli_status sample_scores(const predictor *predict, summary *all, const dataset *set);

/* Scores every cloud and prints a table, or one JSON object. That also gets the members of `extra`,
 * which may be null and is released. */
cli_status report_scores(const predictor *predict, const dataset *set, bool json, json_t *extra);

#endif
