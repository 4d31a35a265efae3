/* A cloud, made ready for a model. The functions with an `error` print nothing, so that any thread
 * may call them, and their messages leave out the file's name. */
#ifndef TOOLS_DATA_SAMPLE_H
#define TOOLS_DATA_SAMPLE_H

#include "labels.h"

enum { VERDICTS = VOXEN_POINT_OUTLIER + 1 };

/* Starts zeroed. */
typedef struct sample {
    voxen_cloud *original;     /* As it was read. */
    voxen_cloud *cloud;        /* What the model gets: the original, or an adapted copy. */
    voxen_cloud_source source; /* The original's, without its texts. */
    uint8_t *verdicts;
    int64_t verdict_counts[VERDICTS];
    int32_t *classes;      /* Of each point: an index into the model's classes, or negative. */
    int64_t unknown_point; /* The first with UNKNOWN_CLASS, or -1, */
    double unknown_code;   /* and its label. */
} sample;

/* Takes the cloud, even on failure, and gives each point its verdict. `model` may be null. */
bool sample_screen(sample *item, voxen_cloud *cloud, const voxen_model_info *model,
                   voxen_error *error);

/* Likewise, then checks that it has the model's fields, and adapts it if need be. */
bool sample_prepare(sample *item, voxen_cloud *cloud, const reading *how,
                    const voxen_model_info *model, voxen_error *error);

/* Fills `classes` from the labels of `labelled`, which has the same points. */
bool sample_classify(sample *item, const voxen_cloud *labelled, const reading *how,
                     const voxen_model_info *model, voxen_error *error);

/* Frees the original, if the model gets a copy. */
void sample_slim(sample *item);

void sample_free(sample *item);

/* adapt.c */

/* Makes `cloud` a copy, unless it is one. That has the model's unit and the model's fields only,
 * rescaled and in their order. A point that the file marks as not to be used has no position. */
bool sample_adapt(sample *item, const reading *how, const voxen_model_info *model,
                  voxen_error *error);

/* What --rescale does to a field of the original: value * gain + shift. */
typedef struct field_map {
    double gain, shift;
} field_map;

field_map sample_map_field(const sample *item, const voxen_field *field, const reading *how);

#endif
