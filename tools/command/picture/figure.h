/* A picture of a labelled cloud: the prediction, the truth beside it, and a legend. */
#ifndef TOOLS_COMMAND_PICTURE_FIGURE_H
#define TOOLS_COMMAND_PICTURE_FIGURE_H

#include "command/cli.h"
#include "voxen/io.h"

typedef struct figure {
    const voxen_cloud *cloud;
    const voxen_model_info *info;
    const int32_t *predicted; /* Negative where a point has no class. */
    const int32_t *truth;     /* Likewise. May be null. */
    const char *truth_title;
} figure;

cli_status figure_write(const char *path, const figure *content);

#endif
