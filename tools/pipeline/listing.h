/* The clouds that a path stands for. */
#ifndef TOOLS_PIPELINE_LISTING_H
#define TOOLS_PIPELINE_LISTING_H

#include "../cli.h"

/* Starts zeroed. */
typedef struct listing {
    int64_t count;
    char **paths;
} listing;

/* Lists a file, or the clouds under a folder in the order of their names. It leaves out a
 * folder's notes, and the poses and calibration that come with KITTI scans. */
cli_status listing_find(listing *list, const char *path);

cli_status listing_add(listing *list, const char *path);
void listing_free(listing *list);

#endif
