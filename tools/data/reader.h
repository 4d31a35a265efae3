/* Reading the next cloud on a thread while this one is worked on. */
#ifndef TOOLS_DATA_READER_H
#define TOOLS_DATA_READER_H

#include <pthread.h>

#include "command/cli.h"
#include "voxen/io.h"

/* Starts zeroed but for `options`. */
typedef struct reader {
    voxen_cloud_options options;
    const char *path;
    pthread_t thread;
    bool is_running;
    voxen_cloud *cloud;
    voxen_error error;
} reader;

/* Reads at once unless the file is so large that two such clouds should not be held together. */
void reader_start(reader *self, const char *path);

/* Gives the cloud that was started, for the caller to destroy. */
cli_status reader_take(reader *self, voxen_cloud **cloud);

void reader_stop(reader *self);

#endif
