/* Choosing a cloud format by the file's name. */
#include "formats.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

typedef struct cloud_format {
    const char *ending;
    io_cloud_parser parse;
    voxen_status (*add_labels)(voxen_cloud *cloud, const char *path, voxen_error *error);
    io_writer write;
} cloud_format;

/* The first match counts. */
static const cloud_format formats[] = {
    {".ply", voxen_io_parse_ply, NULL, voxen_io_write_ply},
    {".pcd.bin", NULL, NULL, NULL}, /* A nuScenes sweep, which would pass for a KITTI scan. */
    {".bin", voxen_io_parse_kitti, voxen_io_add_kitti_labels, NULL},
    {".label", NULL, NULL, voxen_io_write_kitti_labels},
};

static cloud_format format_of(const char *path)
{
    size_t length = path ? strlen(path) : 0;
    for (int i = 0; path && i < COUNT_OF(formats); i++) {
        size_t ending = strlen(formats[i].ending);
        if (length >= ending && strcasecmp(path + length - ending, formats[i].ending) == 0)
            return formats[i];
    }
    return (cloud_format){0};
}

bool voxen_cloud_can_read(const char *path)
{
    return format_of(path).parse != NULL;
}

bool voxen_cloud_can_write(const char *path)
{
    return format_of(path).write != NULL;
}

static voxen_status read_cloud(voxen_cloud **cloud, const char *path,
                               const voxen_cloud_options *options, voxen_error *error)
{
    cloud_format format = format_of(path);
    if (!format.parse)
        return io_fail(error, VOXEN_ERR_FORMAT,
                       "unsupported format; clouds are read from PLY (.ply) and KITTI scans "
                       "(.bin, but not nuScenes' .pcd.bin)");
    io_bytes bytes;
    IO_TRY(voxen_io_read_file(&bytes, path, error));
    voxen_status status =
        bytes.size ? format.parse(cloud, bytes, error) : io_damaged(error, "the file is empty");
    free(bytes.data);
    if (status == VOXEN_OK && options->label_file && format.add_labels)
        return format.add_labels(*cloud, path, error);
    return status;
}

voxen_status voxen_cloud_read(voxen_cloud **cloud, const char *path,
                              const voxen_cloud_options *options, voxen_error *error)
{
    IO_CHECK_NOT_NULL(error, cloud);
    *cloud = NULL;
    IO_CHECK_NOT_NULL(error, path);
    voxen_cloud_options settings;
    IO_TRY(voxen_io_read_options(&settings, sizeof settings, options, error));

    voxen_status status = read_cloud(cloud, path, &settings, error);
    if (status != VOXEN_OK) {
        voxen_cloud_destroy(*cloud);
        *cloud = NULL;
    }
    return io_in_file(error, path, status);
}

voxen_status voxen_cloud_write(const voxen_cloud *cloud, const char *path, voxen_error *error)
{
    IO_CHECK_NOT_NULL(error, cloud);
    IO_CHECK_NOT_NULL(error, path);
    io_writer writer = format_of(path).write;
    if (!writer)
        return io_fail(error, VOXEN_ERR_FORMAT,
                       "%s: unsupported format; clouds are written as .ply or .label", path);
    return io_in_file(error, path, voxen_io_write_file(path, writer, cloud, error));
}
