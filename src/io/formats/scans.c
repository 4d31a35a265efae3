/* KITTI scans and nuScenes sweeps: rows of f32 without a header, and labels in a second file. */
#include "table.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define NAME_THE_VALUES "name a point's values, as with --columns x,y,z,red,green,blue"

enum { KITTI_VALUES = 4, NUSCENES_VALUES = 5 };

/* A label file has `parts` numbers for each point. */
typedef struct label_layout {
    voxen_field_type type;
    int parts;
} label_layout;

static const char *const part_names[] = {"label", "instance"};
static const label_layout semantickitti = {VOXEN_FIELD_U16, 2}, lidarseg = {VOXEN_FIELD_U8, 1};

static int64_t count_names(const char *list)
{
    int64_t count = 0;
    for (; *(list += strspn(list, ", ")); list += strcspn(list, ", "))
        count++;
    return count;
}

static voxen_status parse_scan(voxen_cloud *cloud, const char *kind, int64_t values,
                               voxen_error *error)
{
    io_table table = {.error = error};
    if (cloud->given_columns && count_names(cloud->given_columns) > 0)
        values = count_names(cloud->given_columns);
    voxen_io_describe(cloud, "%s", kind);
    voxen_status status =
        voxen_io_add_unnamed(&table, cloud, "intensity,ring", VOXEN_FIELD_F32, values);
    if (status == VOXEN_OK && cloud->file.size % table.width != 0)
        status = io_damaged(
            error,
            "truncated, or not a %s: %zu bytes are no whole number of %zu-byte points; for another "
            "layout, " NAME_THE_VALUES,
            kind, cloud->file.size, table.width);
    if (status == VOXEN_OK && !cloud->given_columns &&
        !voxen_io_is_plausible_scan(cloud->file, (int)values))
        status = io_damaged(error,
                            "the numbers do not look like those of a %s, which has %d float32 "
                            "values a point; " NAME_THE_VALUES,
                            kind, (int)values);
    if (status == VOXEN_OK)
        status = voxen_io_read_records(&table, cloud, cloud->file.data,
                                       (int64_t)(cloud->file.size / table.width));
    free(table.columns);
    return status;
}

voxen_status voxen_io_parse_kitti(voxen_cloud *cloud, voxen_error *error)
{
    return parse_scan(cloud, "KITTI scan", KITTI_VALUES, error);
}

voxen_status voxen_io_parse_nuscenes(voxen_cloud *cloud, voxen_error *error)
{
    return parse_scan(cloud, "nuScenes sweep", NUSCENES_VALUES, error);
}

static voxen_status parse_labels(voxen_cloud *cloud, io_bytes bytes, label_layout layout,
                                 voxen_error *error)
{
    const size_t part_size = voxen_io_field_size(layout.type), size = layout.parts * part_size;
    if (bytes.size % size != 0)
        return io_damaged(error, "truncated: %zu bytes are no whole number of %zu-byte labels",
                          bytes.size, size);
    if ((int64_t)(bytes.size / size) != cloud->points)
        return io_damaged(error, "has %zu labels, but the scan has %" PRId64 " points",
                          bytes.size / size, cloud->points);
    for (int part = 0; part < layout.parts; part++) {
        io_column column = {.type = layout.type};
        IO_TRY(voxen_cloud_add_field(cloud, &column.field, part_names[part], layout.type, error));
        for (int64_t i = 0; i < cloud->points; i++)
            voxen_io_take(&column, i,
                          voxen_io_load(&column, bytes.data + i * size + part * part_size));
    }
    return VOXEN_OK;
}

static voxen_status read_labels(voxen_cloud *cloud, const char *path, label_layout layout,
                                voxen_error *error)
{
    io_bytes bytes;
    voxen_status status = voxen_io_read_file(&bytes, path, error);
    if (status == VOXEN_OK)
        status = parse_labels(cloud, bytes, layout, error);
    free(bytes.data);
    return io_in_file(error, path, status);
}

/* `length` is what snprintf() returned. */
static bool exists(const char *path, size_t size, int length)
{
    return (size_t)length < size && access(path, F_OK) == 0;
}

bool voxen_io_find_kitti_labels(char *found, size_t size, const char *path)
{
    static const char *const places[] = {"../labels/", ""};
    const char *slash = strrchr(path, '/');
    const char *name = slash ? slash + 1 : path;
    int folder = (int)(name - path);
    int stem = (int)(strlen(name) - strlen(".bin"));

    /* If the scan's folder is a link, ".." leads away from the labels that lie beside the link. */
    static const char scans[] = "velodyne/";
    int parent = folder - (int)strlen(scans);
    if (parent >= 0 && strncmp(path + parent, scans, strlen(scans)) == 0 &&
        exists(found, size,
               snprintf(found, size, "%.*slabels/%.*s.label", parent, path, stem, name)))
        return true;
    for (int i = 0; i < COUNT_OF(places); i++)
        if (exists(found, size,
                   snprintf(found, size, "%.*s%s%.*s.label", folder, path, places[i], stem, name)))
            return true;
    return false;
}

bool voxen_io_find_nuscenes_labels(char *found, size_t size, const char *path)
{
    const int stem = (int)(strlen(path) - strlen(".pcd.bin"));
    return exists(found, size, snprintf(found, size, "%.*s_lidarseg.bin", stem, path));
}

voxen_status voxen_io_add_kitti_labels(voxen_cloud *cloud, const char *path, voxen_error *error)
{
    return read_labels(cloud, path, semantickitti, error);
}

voxen_status voxen_io_add_nuscenes_labels(voxen_cloud *cloud, const char *path, voxen_error *error)
{
    return read_labels(cloud, path, lidarseg, error);
}

static voxen_status write_labels(FILE *stream, const voxen_cloud *cloud, label_layout layout,
                                 voxen_error *error)
{
    const voxen_field *fields[] = {NULL, voxen_io_field_named(cloud, part_names[1])};
    IO_TRY(voxen_cloud_find_field(cloud, &fields[0], part_names[0], error));
    const size_t size = voxen_io_field_size(layout.type);
    for (int64_t i = 0; i < cloud->points; i++) {
        for (int part = 0; part < layout.parts; part++) {
            double value = fields[part] ? voxen_field_get(fields[part], i) : 0;
            uint64_t stored;
            if (!voxen_io_encode(layout.type, &stored, value))
                return io_fail(error, VOXEN_ERR_RANGE,
                               "point %" PRId64 " has the %s %g, but the format holds 0 to %d", i,
                               part_names[part], value, (1 << 8 * size) - 1);
            fwrite_unlocked(&stored, size, 1, stream);
        }
    }
    return VOXEN_OK;
}

voxen_status voxen_io_write_kitti_labels(FILE *stream, const void *content, voxen_error *error)
{
    return write_labels(stream, content, semantickitti, error);
}

voxen_status voxen_io_write_nuscenes_labels(FILE *stream, const void *content, voxen_error *error)
{
    return write_labels(stream, content, lidarseg, error);
}
