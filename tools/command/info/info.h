/* What `voxen info` says of clouds and of models. */
#ifndef TOOLS_COMMAND_INFO_INFO_H
#define TOOLS_COMMAND_INFO_INFO_H

#include "data/sample.h"

enum { MIN, MAX, MEAN, STATISTICS };

/* Of one cloud, or of several together. Starts zeroed. */
typedef struct cloud_facts {
    int64_t clouds, points, finite, withheld, noise;
    double bounds[2][AXES];
    long double sums[AXES];    /* Survey coordinates would lose digits in a double. */
    double area, dense_points; /* Of the clouds whose density is known. */
    /* The keys of --json that hold no sums: format, fields, label_field, units, vertical_units and
     * labels. Where clouds differ, a text is "mixed" and the fields are those of them all. */
    json_t *described;
    voxen_error no_labels; /* Why there is no label field. */
} cloud_facts;

/* The caller frees `facts`, even after a failure. */
cli_status cloud_facts_read(cloud_facts *facts, const char *path, const reading *how);
void cloud_facts_add(cloud_facts *all, const cloud_facts *one);
void cloud_facts_free(cloud_facts *facts);

/* 0 if it is unknown. */
double cloud_facts_density(const cloud_facts *facts);

json_t *cloud_facts_to_json(const cloud_facts *facts);
void cloud_facts_print(const cloud_facts *facts);

/* model.c */

bool info_is_model(const char *path);
cli_status info_describe_model(const char *path, bool json);

#endif
