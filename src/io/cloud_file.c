/* Reading and writing clouds in the format that the file's name stands for. */
#include "formats/formats.h"

#include <limits.h>
#include <locale.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define TEXT_FORMAT .unpack = voxen_io_unpack_text, .rewrite = voxen_io_rewrite_text
#define LAS_FORMAT                                                                                 \
    voxen_io_parse_las, voxen_io_unpack_las, .read_bounds = voxen_io_read_las_bounds,              \
                                             .read_layout = voxen_io_read_las_layout
#define COPC_ENDING ".copc.laz"

enum { MAX_SENSOR_BITS = 13 };

/* The first match counts. */
static const io_format formats[] = {
    {".ply", voxen_io_parse_ply, .rewrite = voxen_io_rewrite_ply, .write = voxen_io_write_ply},
    {".pcd", voxen_io_parse_pcd, .rewrite = voxen_io_rewrite_pcd},
    {".las", LAS_FORMAT, .rewrite = voxen_io_rewrite_las},
    {COPC_ENDING, LAS_FORMAT},
    {".laz", LAS_FORMAT, .rewrite = voxen_io_rewrite_laz, .check = voxen_io_check_laz},
    {".npy", voxen_io_parse_npy, .rewrite = voxen_io_rewrite_npy},
    {".xyz", voxen_io_parse_text, TEXT_FORMAT},
    {".csv", voxen_io_parse_text, TEXT_FORMAT},
    {".tsv", voxen_io_parse_text, TEXT_FORMAT},
    {".txt", voxen_io_parse_text, TEXT_FORMAT},
    {".asc", voxen_io_parse_text, TEXT_FORMAT},
    {".pts", voxen_io_parse_text, TEXT_FORMAT},
    {".pcd.bin", voxen_io_parse_nuscenes, .find_labels = voxen_io_find_nuscenes_labels,
     .add_labels = voxen_io_add_nuscenes_labels},
    {"_lidarseg.bin", .write = voxen_io_write_nuscenes_labels},
    {".bin", voxen_io_parse_kitti, .find_labels = voxen_io_find_kitti_labels,
     .add_labels = voxen_io_add_kitti_labels},
    {".label", .write = voxen_io_write_kitti_labels},
    {".e57", .foreign_name = "E57"},
    {".ptx", .foreign_name = "PTX"},
};

static const io_format *format_of(const char *path)
{
    static const io_format unknown;
    size_t length = path ? strlen(path) : 0;
    for (int i = 0; path && i < COUNT_OF(formats); i++) {
        size_t ending = strlen(formats[i].ending);
        if (length >= ending && strcasecmp(path + length - ending, formats[i].ending) == 0)
            return &formats[i];
    }
    return &unknown;
}

static io_writer choose_writer(const io_format *format, const io_format *kept)
{
    return kept && kept->parse == format->parse && format->rewrite ? format->rewrite
                                                                   : format->write;
}

bool voxen_cloud_can_read(const char *path)
{
    return format_of(path)->parse != NULL;
}

bool voxen_cloud_can_write(const char *path, const char *kept_path)
{
    return choose_writer(format_of(path), format_of(kept_path)) != NULL;
}

bool voxen_cloud_find_label_file(char *found, size_t size, const char *path)
{
    const io_format *format = format_of(path);
    return found && format->find_labels && format->find_labels(found, size, path);
}

/* Numbers in files do not follow the program's locale. Returns null if memory ran out. */
static locale_t enter_c_locale(void)
{
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    return plain ? uselocale(plain) : (locale_t)0;
}

static void leave_c_locale(locale_t before)
{
    freelocale(uselocale(before));
}

/* The highest value of 16 bits is no measurement among those of a sensor with at most 13. */
static void find_intensity_mark(voxen_cloud *cloud)
{
    const voxen_field *field;
    if (voxen_cloud_find_field(cloud, &field, "intensity", NULL) != VOXEN_OK ||
        !isnan(((const io_field *)field)->no_data))
        return;
    bool has_others = false;
    for (int64_t i = 0; i < cloud->points; i++) {
        const double value = voxen_field_get(field, i);
        if (value == UINT16_MAX || !voxen_field_has_data(field, i))
            continue;
        if (value >= 1 << MAX_SENSOR_BITS)
            return;
        has_others = true;
    }
    if (has_others)
        ((io_field *)field)->no_data = UINT16_MAX;
}

static voxen_status read_cloud(voxen_cloud *cloud, const char *path,
                               const voxen_cloud_options *options, voxen_error *error)
{
    const io_format *format = cloud->format = format_of(path);
    if (format->foreign_name)
        return io_fail(error, VOXEN_ERR_UNSUPPORTED,
                       "the %s format is not read; convert the file with PDAL: pdal translate '%s' "
                       "'%.*s.laz' --writers.las.scale_x=0.001 --writers.las.scale_y=0.001 "
                       "--writers.las.scale_z=0.001 --writers.las.offset_x=auto "
                       "--writers.las.offset_y=auto",
                       format->foreign_name, path, (int)(strlen(path) - strlen(format->ending)),
                       path);
    if (!format->parse)
        return io_damaged(error, "unsupported format; a cloud's name ends in .ply, .pcd, .las, "
                                 ".laz, .npy, .bin, .xyz, .csv, .tsv, .txt, .asc or .pts");
    cloud->given_columns = options->columns ? strdup(options->columns) : NULL;
    if (options->columns && !cloud->given_columns)
        return io_no_memory(error);
    if (options->bounds_suffice && format->read_bounds && format->read_bounds(cloud, path))
        return VOXEN_OK;
    if (!(options->layout_suffices && format->read_layout && format->read_layout(cloud, path)))
        IO_TRY(voxen_io_read_file(&cloud->file, path, error));
    if (cloud->file.size == 0)
        return io_damaged(error, "the file is empty");
    if (format->unpack)
        IO_TRY(format->unpack(cloud, error));
    IO_TRY(format->parse(cloud, error));
    cloud->file_fields = cloud->field_count;
    find_intensity_mark(cloud);
    if (!options->keep_file || format->add_labels /* Scans are never rewritten. */) {
        free(cloud->file.data);
        cloud->file = (io_bytes){0};
    }
    char labels[PATH_MAX];
    return options->label_file && format->add_labels &&
                   voxen_cloud_find_label_file(labels, sizeof labels, path)
               ? format->add_labels(cloud, labels, error)
               : VOXEN_OK;
}

static void complete_units(voxen_cloud_source *source, const voxen_cloud_options *options)
{
    if (source->horizontal_unit == 0 && !source->is_unprojected)
        source->horizontal_unit = voxen_io_round_unit(options->horizontal_unit);
    if (source->vertical_unit == 0)
        source->vertical_unit = voxen_io_round_unit(options->vertical_unit);
    if (source->vertical_unit == 0)
        source->vertical_unit = source->horizontal_unit;
    if (source->horizontal_unit > 0)
        source->epsg_code = 0;
}

voxen_status voxen_cloud_read(voxen_cloud **cloud, const char *path,
                              const voxen_cloud_options *options, voxen_error *error)
{
    IO_CHECK_NOT_NULL(error, cloud);
    *cloud = NULL;
    IO_CHECK_NOT_NULL(error, path);
    voxen_cloud_options settings;
    IO_TRY(voxen_io_read_options(&settings, sizeof settings, options, error));
    IO_TRY(voxen_cloud_create(cloud, 0, error));

    locale_t before = enter_c_locale();
    voxen_status status = before ? read_cloud(*cloud, path, &settings, error) : io_no_memory(error);
    if (before)
        leave_c_locale(before);
    complete_units(&(*cloud)->source, &settings);
    if (status != VOXEN_OK) {
        voxen_cloud_destroy(*cloud);
        *cloud = NULL;
    }
    return io_in_file(error, path, status);
}

static voxen_status write_nowhere(io_writer writer, const voxen_cloud *cloud, voxen_error *error)
{
    FILE *stream = fopencookie(NULL, "w", (cookie_io_functions_t){0});
    if (!stream)
        return io_no_memory(error);
    const voxen_status status = writer(stream, cloud, error);
    fclose(stream);
    return status;
}

static voxen_status write_cloud(const voxen_cloud *cloud, const char *path, bool only_checks,
                                voxen_error *error)
{
    IO_CHECK_NOT_NULL(error, cloud);
    IO_CHECK_NOT_NULL(error, path);
    const io_format *format = format_of(path);
    io_writer writer = choose_writer(format, cloud->file.data ? cloud->format : NULL);
    if (!writer && format->ending && strcmp(format->ending, COPC_ENDING) == 0)
        return io_damaged(error, "%s: COPC is not written; choose a name without .copc", path);
    if (!writer)
        return io_damaged(error,
                          "%s: unsupported format; a cloud is written as .ply, as .label or "
                          "_lidarseg.bin, or in the format of a file that it has kept",
                          path);
    locale_t before = enter_c_locale();
    if (!before)
        return io_no_memory(error);
    voxen_status status = only_checks
                              ? write_nowhere(format->check ? format->check : writer, cloud, error)
                              : voxen_io_write_file(path, writer, cloud, error);
    leave_c_locale(before);
    return io_in_file(error, path, status);
}

voxen_status voxen_cloud_write(const voxen_cloud *cloud, const char *path, voxen_error *error)
{
    return write_cloud(cloud, path, false, error);
}

voxen_status voxen_cloud_check_write(const voxen_cloud *cloud, const char *path, voxen_error *error)
{
    return write_cloud(cloud, path, true, error);
}
