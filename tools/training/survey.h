/* Looking at the training data, to choose what a recipe leaves open. */
#ifndef TOOLS_TRAINING_SURVEY_H
#define TOOLS_TRAINING_SURVEY_H

#include "data/dataset.h"
#include "recipe.h"

/* What the user asked for. */
typedef struct wishes {
    cli_list features, ignored;
    cli_list class_names; /* CODE=NAME */
    double voxel_size;    /* In the unit of the training files, or 0. */
} wishes;

/* Gives the plan its unit, voxel size, classes and features where it has none, and says what it
 * chose. They last until the program ends. */
cli_status survey_complete(recipe *plan, const dataset *set, const wishes *wanted);

/* density.c */

/* The finest of the round sizes at which a voxel holds one and a half distinct points. Returns 0 if
 * memory ran out. */
double density_voxel_size(const sample *item);

#endif
