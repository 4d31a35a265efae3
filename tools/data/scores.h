/* Scoring a model on labelled clouds. */
#ifndef TOOLS_DATA_SCORES_H
#define TOOLS_DATA_SCORES_H

#include "confusion.h"
#include "predict.h"

/* Scores a few clouds, spread over the set, and prints nothing. */
cli_status sample_scores(const predictor *predict, summary *all, const dataset *set);

/* Scores every cloud and prints tables, or one JSON object. That also gets the members of `extra`,
 * which may be null and is released. A cloud that fails does not stop the others. */
cli_status report_scores(const predictor *predict, const dataset *set, bool json, json_t *extra);

#endif
