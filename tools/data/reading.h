/* How the user wants files read. */
#ifndef TOOLS_DATA_READING_H
#define TOOLS_DATA_READING_H

#include "command/cli.h"
#include "voxen/io.h"

enum { AXES = 3 };

typedef struct rescaling {
    const char *field;
    double factor;      /* If it is 0, the field's usual values are stretched */
    voxen_range target; /* onto these. */
} rescaling;

/* Starts zeroed. The options fill the first four members, and reading_settle() the others. */
typedef struct reading {
    const char *label_field, *units;
    cli_list columns, rescale;
    voxen_cloud_options options;
    rescaling *rescalings; /* One for each item of `rescale`. */
} reading;

#define READING_OPTIONS(how)                                                                       \
    {"--label-field", "NAME", "the field of the labels (default: a usual name)",                   \
     .text = &(how)->label_field},                                                                 \
        {"--columns", "NAMES", "of files that name none, such as x,y,z,intensity,label",           \
         .list = &(how)->columns},                                                                 \
    {                                                                                              \
        "--units", "UNIT", "of files that declare none: m, ft, us-ft; or XY,Z",                    \
            .text = &(how)->units                                                                  \
    }

#define RESCALE_OPTION(how)                                                                        \
    {                                                                                              \
        "--rescale", "FIELDS", "to the model's range, or by a factor: red=256",                    \
            .list = &(how)->rescale                                                                \
    }

cli_status reading_settle(reading *how);

/* Checks that each rescaled field is a feature, and takes its target from the model. */
cli_status reading_aim(reading *how, const voxen_model_info *model);

/* Reads a cloud with its label file, if it has one. Prints nothing. */
bool reading_open(voxen_cloud **cloud, const char *path, const reading *how, voxen_error *error);

/* A unit's name, or its size for one that has none. Valid until the fourth call after this one. */
const char *unit_text(double unit);

#endif
