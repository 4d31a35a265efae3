/* Labels in files, and the classes of a model that they stand for. */
#ifndef TOOLS_PIPELINE_LABELS_H
#define TOOLS_PIPELINE_LABELS_H

#include "../cli.h"
#include "voxen/io.h"

#define LABEL_FIELD "label"

/* What a point has in place of a class. None of these is trained on or scored. */
enum { IGNORED_CLASS = -1, UNKNOWN_CLASS = -2, NOT_FINITE = -3 };

/* How the user wants files read. Both may be null. */
typedef struct reading {
    const char *label_field;
    const char *columns;
} reading;

#define COLUMNS_OPTION(target)                                                                     \
    {                                                                                              \
        "--columns", "NAMES", "of files that name none, such as x,y,z,intensity,label",            \
            .text = (target)                                                                       \
    }

#define READING_OPTIONS(how)                                                                       \
    {"--label-field", "NAME", "the field of the labels (default: a usual name)",                   \
     .text = &(how)->label_field},                                                                 \
        COLUMNS_OPTION(&(how)->columns)

/* The functions that take an `error` print nothing, so that any thread may call them. */

/* Reads a cloud with its label file, if it has one. */
bool labels_read_cloud(voxen_cloud **cloud, const char *path, const reading *how,
                       voxen_error *error);

/* Looks for the user's name, then the model's, then the usual ones. `model` may be null. */
voxen_status labels_find(const voxen_cloud *cloud, const voxen_field **field, const reading *how,
                         const voxen_model_info *model, voxen_error *error);

int32_t labels_class_of(double code, const voxen_model_info *model);

/* The code of a point that has no class, in a field of this type. */
double labels_blank_code(const voxen_model_info *model, voxen_field_type type);

#endif
