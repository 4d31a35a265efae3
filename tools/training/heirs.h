/* The last layer of a fine-tuned network whose classes are not those of the initial model. */
#ifndef TOOLS_TRAINING_HEIRS_H
#define TOOLS_TRAINING_HEIRS_H

#include "data/predict.h"

/* A new class starts as a mixture of the old ones. Starts zeroed; the owner frees `counts`. */
typedef struct inheritance {
    int32_t new_count, old_count;
    double *counts; /* For each new class, how many of its points each old class stands for. */
    bool *is_kept;  /* Per new class, behind `counts`: it is an old one, by its name and code. */
} inheritance;

/* Runs the initial model, `old`, on a few clouds of the set, whose model has the new classes. */
cli_status inheritance_find(inheritance *self, const predictor *old, const dataset *set);

/* Fills a parameter of the last layer from the old one. Both are f32 on the host, with a row or
 * else a column for each class. A class that inherits nothing stays as it is. */
void inheritance_apply(const inheritance *self, const voxen_matrix *fresh, const voxen_matrix *old,
                       bool by_row, bool is_bias);

#endif
