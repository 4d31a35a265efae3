/* Looking at the training data, to choose what a recipe leaves open. */
#ifndef TOOLS_PIPELINE_SURVEY_H
#define TOOLS_PIPELINE_SURVEY_H

#include "dataset.h"
#include "recipe.h"

enum { MAX_CLASSES = 256, MAX_FEATURES = 64, MAX_IGNORED = 512, NAME_SIZE = 64 };

/* What the user asked for, as comma-separated lists. Each may be null. */
typedef struct wishes {
    const char *features;
    const char *ignored;
    const char *class_names; /* CODE=NAME */
} wishes;

/* The memory that a completed recipe points into. Starts zeroed. */
typedef struct choices {
    voxen_feature features[MAX_FEATURES];
    char fields[MAX_FEATURES][NAME_SIZE];
    voxen_class classes[MAX_CLASSES];
    char names[MAX_CLASSES][NAME_SIZE];
    int32_t codes[MAX_CLASSES];
    int32_t ignored[MAX_IGNORED];
} choices;

/* Gives the plan its classes, features and voxel size where it has none, and says what it chose. */
cli_status survey_complete(recipe *plan, choices *chosen, const dataset *set, const wishes *wanted);

/* density.c */

/* The finest of the round sizes at which a voxel holds one and a half distinct points. Returns 0 if
 * memory ran out. */
double density_voxel_size(const voxen_cloud *cloud);

#endif
