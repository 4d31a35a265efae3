/* A cloud as seen obliquely from above: which point shows in each pixel. */
#ifndef TOOLS_COMMAND_PICTURE_VIEW_H
#define TOOLS_COMMAND_PICTURE_VIEW_H

#include "canvas.h"
#include "voxen/io.h"

typedef struct view_pixel {
    int64_t point; /* Negative where there is none. */
    float height;  /* Of that point, from 0 at the low end of the cloud to 1 at the high end. */
    float nearness;
} view_pixel;

/* Returns width * height pixels for free(), or null if memory ran out. The frame fits the bulk of
 * the cloud, so a few distant points may fall outside it. */
view_pixel *view_render(const voxen_cloud *cloud, int width, int height);

#endif
