/* The units of a LAS file, from its coordinate system: WKT, or the keys of GeoTIFF. */
#include "las.h"

#include <string.h>

#define PROJECTION "LASF_Projection"

enum { WKT_RECORD = 2112, KEYS_RECORD = 34735, DOUBLES_RECORD = 34736, PREFERS_WKT = 1 << 4 };

/* A key is four 16-bit numbers: its id, the record of its value or 0, a count, and the value. */
enum { KEY_SIZE = 8, KEY_RECORD = 2, KEY_VALUE = 6, USER_DEFINED = 32767 };
enum { MODEL_TYPE = 1024, GEOGRAPHIC_SYSTEM = 2048, PROJECTED_SYSTEM = 3072, LINEAR_UNIT = 3076 };
enum { LINEAR_UNIT_SIZE = 3077, VERTICAL_SYSTEM = 4096, VERTICAL_UNIT = 4099 };
enum { GEOGRAPHIC_MODEL = 2, GEOCENTRIC_MODEL = 3 };

/* The EPSG codes of units, and of the height systems in use with feet. */
static const struct {
    int code;
    const char *unit;
} codes[] = {
    {9001, "m"},     {9002, "ft"}, {9003, "us-ft"}, {9036, "km"},    {1025, "mm"},
    {1033, "cm"},    {5703, "m"},  {7968, "m"},     {5702, "us-ft"}, {6360, "us-ft"},
    {8052, "us-ft"}, {8050, "ft"}, {8228, "ft"},
};

static double unit_of_code(int code)
{
    for (int i = 0; i < COUNT_OF(codes); i++)
        if (code == codes[i].code)
            return voxen_unit_from_name(codes[i].unit);
    return 0;
}

static io_span find_record(const las_file *file, const char *owner, int number)
{
    for (size_t i = 0; i < file->record_count; i++)
        if (voxen_las_record_is(&file->records[i], owner, number))
            return file->records[i].data;
    return (io_span){"", 0};
}

/* Returns `absent` unless the key is there and refers to that record. */
static int find_key(io_span keys, uint64_t id, uint64_t record, int absent)
{
    for (size_t at = KEY_SIZE; at + KEY_SIZE <= keys.length; at += KEY_SIZE)
        if (voxen_las_integer(keys.text + at, 2) == id &&
            voxen_las_integer(keys.text + at + KEY_RECORD, 2) == record)
            return (int)voxen_las_integer(keys.text + at + KEY_VALUE, 2);
    return absent;
}

static int code_of(io_span keys, uint64_t id)
{
    return find_key(keys, id, 0, 0);
}

static double horizontal_unit(const las_file *file, io_span keys)
{
    const io_span doubles = find_record(file, PROJECTION, DOUBLES_RECORD);
    const int index = find_key(keys, LINEAR_UNIT_SIZE, DOUBLES_RECORD, -1);
    double unit = unit_of_code(code_of(keys, LINEAR_UNIT));
    if (unit == 0 && index >= 0 && (size_t)index < doubles.length / sizeof unit)
        memcpy(&unit, doubles.text + (size_t)index * sizeof unit, sizeof unit);
    return voxen_io_round_unit(unit);
}

static void read_keys(voxen_cloud_source *source, const las_file *file)
{
    const io_span keys = find_record(file, PROJECTION, KEYS_RECORD);
    const int model = code_of(keys, MODEL_TYPE), system = code_of(keys, PROJECTED_SYSTEM);
    if (source->horizontal_unit == 0 && !source->is_unprojected) {
        source->is_unprojected =
            system
                ? voxen_epsg_is_unprojected(system) && !code_of(keys, LINEAR_UNIT)
                : model == GEOGRAPHIC_MODEL || model == GEOCENTRIC_MODEL ||
                      (!model && code_of(keys, GEOGRAPHIC_SYSTEM) && !code_of(keys, LINEAR_UNIT));
        source->horizontal_unit = source->is_unprojected ? 0 : horizontal_unit(file, keys);
        source->epsg_code = system == USER_DEFINED || source->is_unprojected ? 0 : system;
    }
    if (source->vertical_unit == 0)
        source->vertical_unit = unit_of_code(code_of(keys, VERTICAL_UNIT));
    if (source->vertical_unit == 0)
        source->vertical_unit = unit_of_code(code_of(keys, VERTICAL_SYSTEM));
}

void voxen_las_find_units(voxen_cloud_source *source, const las_file *file)
{
    const bool prefers_wkt = file->header[LAS_GLOBAL_ENCODING] & PREFERS_WKT;
    if (!prefers_wkt)
        read_keys(source, file);
    voxen_wkt_find_units(source, find_record(file, PROJECTION, WKT_RECORD));
    voxen_wkt_find_units(source, find_record(file, "liblas", WKT_RECORD));
    if (prefers_wkt)
        read_keys(source, file);
    /* A unit that is spelt out anywhere beats the one that a code implies. */
    if (source->horizontal_unit == 0 &&
        !code_of(find_record(file, PROJECTION, KEYS_RECORD), LINEAR_UNIT))
        source->horizontal_unit = voxen_epsg_unit(source->epsg_code);
}
