/* Labelled clouds, from files or from memory. */
#ifndef TOOLS_PIPELINE_DATASET_H
#define TOOLS_PIPELINE_DATASET_H

#include "../cli.h"
#include "voxen/io.h"

#define LABEL_FIELD "label"

enum { AXES = 3, COORDINATE_COLUMNS = 1 + AXES, IGNORED_CLASS = -1 };

typedef struct sample {
    voxen_cloud *cloud;
    int32_t *classes; /* Of each point: an index into the model's classes, or IGNORED_CLASS. */
} sample;

/* Fills `classes` from the cloud's labels. The functions that take an `error` print nothing, so
 * that any thread may call them. */
bool sample_classify(sample *item, const voxen_model_info *model, voxen_error *error);
void sample_free(sample *item);

typedef struct dataset_entry {
    char *path;  /* Or a name, for a cloud that came from memory. */
    sample kept; /* Empty until loaded, and if the memory for keeping clouds is used up. */
} dataset_entry;

/* Starts zeroed but for `model`. */
typedef struct dataset {
    const voxen_model_info *model;
    int64_t count;
    dataset_entry *entries;
    int64_t points;
    int64_t *class_points; /* Per class. */
    uint64_t fingerprint;  /* Of all that training sees, whatever the files are called. */
} dataset;

/* Lists a file, or the clouds under a folder in the order of their names. */
cli_status dataset_find(dataset *set, const char *path);

/* Takes the cloud, even on failure. */
cli_status dataset_add(dataset *set, const char *name, voxen_cloud *cloud);

/* Reads and checks every cloud, so that a bad one stops a run before it has cost any time. */
cli_status dataset_load(dataset *set);

/* Returns the kept sample, or reads it into `scratch`, which the caller frees. Null on failure. */
const sample *dataset_get(const dataset *set, int64_t index, sample *scratch, voxen_error *error);

void dataset_free(dataset *set);

#endif
