/* Labels in files, and the classes of a model that they stand for. */
#ifndef TOOLS_DATA_LABELS_H
#define TOOLS_DATA_LABELS_H

#include "reading.h"

#define LABEL_FIELD "label"

/* What a point has in place of a class. None of these is trained on or scored. */
enum { IGNORED_CLASS = -1, UNKNOWN_CLASS = -2, LEFT_OUT = -3 /* The network does not see it. */ };

/* Looks for the user's name, then the model's, then the usual ones. `model` may be null. */
voxen_status labels_find(const voxen_cloud *cloud, const voxen_field **field, const reading *how,
                         const voxen_model_info *model, voxen_error *error);

int32_t labels_class_of(double code, const voxen_model_info *model);

#endif
