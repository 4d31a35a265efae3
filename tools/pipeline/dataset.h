/* Labelled clouds, from files or from memory. */
#ifndef TOOLS_PIPELINE_DATASET_H
#define TOOLS_PIPELINE_DATASET_H

#include "labels.h"
#include "listing.h"

enum { AXES = 3, COORDINATE_COLUMNS = 1 + AXES };

typedef struct sample {
    voxen_cloud *cloud;
    int32_t *classes; /* Of each point: an index into the model's classes, or negative. */
} sample;

/* Fills `classes` from the cloud's labels. */
bool sample_classify(sample *item, const reading *how, const voxen_model_info *model,
                     voxen_error *error);
void sample_free(sample *item);

/* Starts zeroed but for the first two members. */
typedef struct dataset {
    const voxen_model_info *model;
    reading how;
    listing files; /* A cloud from memory has a name here. */
    sample *kept;  /* Per file, once loaded. Empty when the memory for keeping them is used up. */
    struct site **sites; /* Per file, in place of `kept`, if crops are to be cut. */
    int64_t points;
    int64_t *class_points; /* Per class. */
    uint64_t fingerprint;  /* Of all that training sees, whatever the files are called. */
} dataset;

/* Takes the cloud, even on failure. A set has either such clouds or files. */
cli_status dataset_add(dataset *set, const char *name, voxen_cloud *cloud);

typedef struct dataset_use {
    bool is_training;  /* Then a label that is no class is an error. */
    double crop_width; /* If positive, sites are made for crops about this wide, */
    const char *spill; /* and those that memory cannot hold go into a file beside this one. */
} dataset_use;

/* Reads and checks every cloud, so that a bad one stops a run before it has cost any time. */
cli_status dataset_load(dataset *set, dataset_use use);

/* Returns the kept sample, or reads it into `scratch`, which the caller frees. Null on failure. */
const sample *dataset_get(const dataset *set, int64_t index, sample *scratch, voxen_error *error);

void dataset_free(dataset *set);

#endif
