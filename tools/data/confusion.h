/* A confusion matrix, and the scores that follow from it, in percent. */
#ifndef TOOLS_DATA_CONFUSION_H
#define TOOLS_DATA_CONFUSION_H

#include "command/cli.h"
#include "voxen/io.h"

/* Points without a class count nowhere. */
typedef struct confusion {
    const voxen_model_info *model;
    int64_t *counts; /* A row for each true class, with a column for each predicted one. */
} confusion;

typedef struct summary {
    int64_t points;
    int present; /* Classes that occur in the truth. */
    double accuracy, miou;
} summary;

summary confusion_summarise(const confusion *self);

void confusion_print(const confusion *self);

/* Both return null if memory runs out. The second adds each class and the matrix. */
json_t *summary_to_json(summary all);
json_t *confusion_to_json(const confusion *self);

#endif
