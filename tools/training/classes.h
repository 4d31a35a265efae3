/* From the codes in the training labels, and the names that they are given, to a model's classes.
 */
#ifndef TOOLS_TRAINING_CLASSES_H
#define TOOLS_TRAINING_CLASSES_H

#include "survey.h"

enum { MAX_CLASSES = 256, MAX_IGNORED = 512 };

typedef struct class_finder {
    recipe *plan;
    const wishes *wanted;
    int32_t *ignored;
    voxen_class meant; /* The codes that the user or an initial model calls classes. */
    bool is_changed;   /* The classes cannot stay those of an initial model. */
    int found_count;
    int32_t found[MAX_CLASSES]; /* In ascending order. */
} class_finder;

/* Checks the wishes, and gives the plan its ignored codes. */
cli_status classes_start(class_finder *self, recipe *plan, const wishes *wanted);

/* `path` and `field` are for messages. */
cli_status classes_note(class_finder *self, double code, const char *path, const char *field);

/* Gives the plan a class for each name among the noted codes, and prints them. */
cli_status classes_choose(class_finder *self);

#endif
