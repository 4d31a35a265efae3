#include "reader.h"

#include <sys/stat.h>

enum { MAX_EARLY_BYTES = 1 << 28, LAZ_RATIO = 8 };

static void *read_cloud(void *argument)
{
    reader *self = argument;
    voxen_cloud_read(&self->cloud, self->path, &self->options, &self->error);
    return NULL;
}

void reader_start(reader *self, const char *path)
{
    struct stat about;
    self->path = path;
    self->is_running =
        stat(path, &about) == 0 &&
        about.st_size <= MAX_EARLY_BYTES / (cli_ends_with(path, ".laz") ? LAZ_RATIO : 1) &&
        pthread_create(&self->thread, NULL, read_cloud, self) == 0;
}

cli_status reader_take(reader *self, voxen_cloud **cloud)
{
    if (self->is_running)
        pthread_join(self->thread, NULL);
    else
        read_cloud(self);
    self->is_running = false;
    *cloud = self->cloud;
    self->cloud = NULL;
    return *cloud ? CLI_OK : cli_fail("%s", self->error.message);
}

void reader_stop(reader *self)
{
    if (self->is_running)
        pthread_join(self->thread, NULL);
    voxen_cloud_destroy(self->cloud);
}
