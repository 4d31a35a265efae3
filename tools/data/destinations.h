/* Which clouds `voxen segment` reads, and where each result goes. */
#ifndef TOOLS_DATA_DESTINATIONS_H
#define TOOLS_DATA_DESTINATIONS_H

#include "claims.h"

/* Starts zeroed. The options fill the members up to `has_fractions`. */
typedef struct destinations {
    cli_list operands, list_files;
    const char *model_path, *output, *picture, *format, *shard;
    bool has_fractions; /* The results need more than labels. */

    listing inputs, outputs;
    int64_t first, end; /* The part of them that is this shard's. */
    claims files;
} destinations;

/* Lists all files and checks that no output of any shard would replace another file of the job. */
cli_status destinations_plan(destinations *self);

/* Makes the folders for a result, and fails now if it could not be written. */
cli_status destinations_prepare(const destinations *self, int64_t index);

void destinations_free(destinations *self);

#endif
