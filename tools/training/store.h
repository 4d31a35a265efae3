/* Memory for training data, which goes into one file without a name when it is too much. */
#ifndef TOOLS_TRAINING_STORE_H
#define TOOLS_TRAINING_STORE_H

#include "command/cli.h"

/* Starts zeroed. */
typedef struct store {
    const char *spill; /* While this is set, new memory is in a file beside that path. */
    struct store_block *blocks;
    FILE *file;
    size_t file_size;
} store;

/* The memory lasts until store_free(). */
cli_status store_take(store *self, char **memory, size_t size);

void store_free(store *self);

#endif
