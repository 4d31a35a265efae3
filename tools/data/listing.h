/* The clouds that paths stand for. */
#ifndef TOOLS_DATA_LISTING_H
#define TOOLS_DATA_LISTING_H

#include "command/cli.h"

/* Starts zeroed. */
typedef struct listing {
    int64_t count, capacity;
    char **paths;
    json_t *known;       /* The paths that were found, so that none is listed twice. */
    json_t *passed_over; /* An array of the paths that were left out, or null. */
} listing;

/* Adds a file, or the clouds under a folder in the order of their names. It leaves out hidden
 * files, notes, those of unknown formats and what comes with KITTI scans, and says so. */
cli_status listing_find(listing *list, const char *path);
cli_status listing_find_all(listing *list, const cli_list *paths);

cli_status listing_add(listing *list, const char *path);
void listing_free(listing *list);

/* The result of one file for --json, which gets the messages until listing_end_report(). The first
 * returns null, and both do nothing, if `reports` is null; otherwise that array owns the result. */
json_t *listing_start_report(json_t *reports, const char *path);
void listing_end_report(json_t *report, const char *status);

/* Adds `reports` and the paths that were left out to the result of a command. */
json_t *listing_add_reports(json_t *result, json_t *reports, const listing *list);

#endif
