/* Labelled clouds, from files or from memory. */
#ifndef TOOLS_DATA_DATASET_H
#define TOOLS_DATA_DATASET_H

#include "listing.h"
#include "sample.h"
#include "training/store.h"

enum { COORDINATE_COLUMNS = 1 + AXES };

/* Starts zeroed but for the first two members. */
typedef struct dataset {
    const voxen_model_info *model;
    reading how;
    listing files; /* A cloud from memory has a name here. */
    sample *kept;  /* Per file, once loaded. Empty when the memory for keeping them is used up. */
    struct site **sites; /* Per file, in place of `kept`, if crops are to be cut, */
    int64_t *site_ends;  /* and the points of each site together with those before it. */
    store memory;        /* Of the sites. */
    int64_t points;
    int64_t verdict_counts[VERDICTS];
    int64_t *class_points; /* Per class. */
    voxen_range *profiles; /* Per file. */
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

/* Warns of the loaded clouds that are unlike those of the set's model. */
void dataset_compare(const dataset *set);

/* Returns the kept sample, or reads it into `scratch`, which the caller frees. Null on failure. */
const sample *dataset_get(const dataset *set, int64_t index, sample *scratch, voxen_error *error);

void dataset_free(dataset *set);

#endif
