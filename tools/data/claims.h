/* The files that a run reads and writes, so that no output replaces an input or another output. */
#ifndef TOOLS_DATA_CLAIMS_H
#define TOOLS_DATA_CLAIMS_H

#include <limits.h>

#include "listing.h"

/* Starts zeroed. Inputs are claimed before outputs. */
typedef struct claims {
    json_t *files;
} claims;

cli_status claim_input(claims *self, const char *path);

/* By whatever path. */
bool is_claimed(const claims *self, const char *path);

/* With their label files. */
cli_status claim_clouds(claims *self, const listing *clouds);

/* Fails if the file is claimed already, by whatever path. `origin` is the option that names it, or
 * the input that it is made from. */
cli_status claim_output(claims *self, const char *path, const char *origin);

void claims_free(claims *self);

/* Fails now if `path` could not be written later. */
cli_status check_writable(const char *path);

/* Like realpath(), but the file and the folders above it need not exist yet. */
bool resolve_path(char resolved[PATH_MAX], const char *path);

#endif
