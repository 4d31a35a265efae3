/* KITTI scans (f32 x, y, z, intensity) and SemanticKITTI labels (u16 class, u16 instance). */
#include "formats.h"

#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct kitti_point {
    float position[IO_AXES];
    float intensity;
} kitti_point;

enum { LABEL_PARTS = 2, LABEL_SIZE = LABEL_PARTS * sizeof(uint16_t) };
static const char *const label_parts[LABEL_PARTS] = {"label", "instance"};

voxen_status voxen_io_parse_kitti(voxen_cloud **cloud, io_bytes bytes, voxen_error *error)
{
    if (bytes.size % sizeof(kitti_point) != 0)
        return io_damaged(error,
                          "truncated, or not a KITTI scan: %zu bytes are no whole number of "
                          "%zu-byte points",
                          bytes.size, sizeof(kitti_point));
    int64_t points = (int64_t)(bytes.size / sizeof(kitti_point));
    const voxen_field *intensity;
    IO_TRY(voxen_cloud_create(cloud, points, error));
    IO_TRY(voxen_cloud_add_field(*cloud, &intensity, "intensity", VOXEN_FIELD_F32, error));

    const kitti_point *records = (const kitti_point *)bytes.data;
    double *positions = voxen_cloud_positions(*cloud);
    for (int64_t i = 0; i < points; i++) {
        for (int axis = 0; axis < IO_AXES; axis++)
            positions[i * IO_AXES + axis] = records[i].position[axis];
        ((float *)intensity->values)[i] = records[i].intensity;
    }
    return VOXEN_OK;
}

static voxen_status parse_labels(voxen_cloud *cloud, io_bytes bytes, voxen_error *error)
{
    int64_t points = voxen_cloud_points(cloud);
    if (bytes.size % LABEL_SIZE != 0)
        return io_damaged(error, "truncated: %zu bytes are no whole number of %d-byte labels",
                          bytes.size, LABEL_SIZE);
    if ((int64_t)(bytes.size / LABEL_SIZE) != points)
        return io_damaged(error, "has %zu labels, but the scan has %" PRId64 " points",
                          bytes.size / LABEL_SIZE, points);
    const uint16_t *records = (const uint16_t *)bytes.data;
    for (int part = 0; part < LABEL_PARTS; part++) {
        const voxen_field *field;
        IO_TRY(voxen_cloud_add_field(cloud, &field, label_parts[part], VOXEN_FIELD_U16, error));
        for (int64_t i = 0; i < points; i++)
            ((uint16_t *)field->values)[i] = records[i * LABEL_PARTS + part];
    }
    return VOXEN_OK;
}

static bool find_labels(char found[PATH_MAX], const char *scan)
{
    static const char *const places[] = {"../labels/", ""};
    const char *slash = strrchr(scan, '/');
    const char *name = slash ? slash + 1 : scan;
    int folder = (int)(name - scan);
    int stem = (int)(strlen(name) - strlen(".bin"));

    /* If the scan's folder is a link, ".." leads away from the labels that lie beside the link. */
    static const char scans[] = "velodyne/";
    int parent = folder - (int)strlen(scans);
    if (parent >= 0 && strncmp(scan + parent, scans, strlen(scans)) == 0 &&
        snprintf(found, PATH_MAX, "%.*slabels/%.*s.label", parent, scan, stem, name) < PATH_MAX &&
        access(found, F_OK) == 0)
        return true;
    for (int i = 0; i < COUNT_OF(places); i++)
        if (snprintf(found, PATH_MAX, "%.*s%s%.*s.label", folder, scan, places[i], stem, name) <
                PATH_MAX &&
            access(found, F_OK) == 0)
            return true;
    return false;
}

voxen_status voxen_io_add_kitti_labels(voxen_cloud *cloud, const char *path, voxen_error *error)
{
    char labels[PATH_MAX];
    if (!find_labels(labels, path))
        return VOXEN_OK;
    io_bytes bytes;
    voxen_status status = voxen_io_read_file(&bytes, labels, error);
    if (status == VOXEN_OK)
        status = parse_labels(cloud, bytes, error);
    free(bytes.data);
    return io_in_file(error, labels, status);
}

voxen_status voxen_io_write_kitti_labels(FILE *stream, const void *content, voxen_error *error)
{
    const voxen_cloud *cloud = content;
    const voxen_field *fields[LABEL_PARTS] = {NULL, voxen_cloud_find_field(cloud, label_parts[1])};
    IO_TRY(voxen_io_require_field(cloud, &fields[0], label_parts[0], error));

    for (int64_t i = 0; i < voxen_cloud_points(cloud); i++) {
        uint16_t record[LABEL_PARTS] = {0};
        const voxen_field view = {.type = VOXEN_FIELD_U16, .values = record};
        for (int part = 0; part < LABEL_PARTS && fields[part]; part++)
            if (!voxen_field_set(&view, part, voxen_field_get(fields[part], i)))
                return io_fail(error, VOXEN_ERR_RANGE,
                               "point %" PRId64 " has the %s %g, but the format holds 0 to %d", i,
                               label_parts[part], voxen_field_get(fields[part], i), UINT16_MAX);
        fwrite_unlocked(record, sizeof record, 1, stream);
    }
    return VOXEN_OK;
}
