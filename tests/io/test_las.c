/* LAS and LAZ. */
#include "harness/matrix.h"
#include "io/las.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { POINTS = 5, LAST_FORMAT = 10 };

static las_spec spec_of(int format, int extra_bytes)
{
    return (las_spec){format < 4   ? 2
                      : format < 6 ? 3
                                   : 4,
                      format, POINTS, .extra_bytes = extra_bytes};
}

/* Point 0 is at (12.34, -0.01, 5) from the offsets, and is return 2 of 3, of class 9, withheld. */
static las_bytes random_file(las_spec spec)
{
    const las_bytes las = las_make(spec);
    test_random random = {(uint64_t)spec.format};
    for (size_t i = 0; i < (size_t)spec.points * las.point_size; i++)
        las.points[i] = (char)test_integer(&random, 0, 63);
    las_put(las.points, 1234, 4);
    las_put(las.points + 4, (uint64_t)-1, 4);
    las_put(las.points + 8, 500, 4);
    las_put(las.points + 14, spec.format < 6 ? 0x891A : 0x090432, spec.format < 6 ? 2 : 3);
    if (spec.extra_bytes)
        las_put(las.points + las.point_size - spec.extra_bytes, 300, 2);
    return las;
}

static void require_laszip(void)
{
    voxen_error error;
    const voxen_cloud *cloud =
        read_cloud(test_write_file("probe.las", random_file(spec_of(0, 0)).file));
    if (voxen_cloud_write(cloud, "probe.laz", &error) == VOXEN_ERR_UNSUPPORTED)
        test_skip("%s", error.message);
}

HOST_TEST(las_every_point_format_is_read)
{
    test_enter_folder();
    for (int format = 0; format <= LAST_FORMAT; format++) {
        test_case("format %d", format);
        const las_bytes las = random_file(spec_of(format, 5));
        const voxen_cloud *cloud = read_cloud(test_write_file("a.las", las.file));
        const double *first = voxen_cloud_positions(cloud);
        EXPECT(fabs(first[0] - 770012.34) < 1e-9 && fabs(first[1] - 6276999.99) < 1e-9 &&
                   first[2] == 5,
               "the first point is at %.3f %.3f %.3f", first[0], first[1], first[2]);
        EXPECT_INT(value_at(cloud, "return_number", 0), 2);
        EXPECT_INT(value_at(cloud, "Number Of Returns", 0), 3);
        EXPECT_INT(value_at(cloud, NULL, 0), 9);
        EXPECT_INT(value_at(cloud, "withheld", 0), 1);
        EXPECT_INT(value_at(cloud, "synthetic", 0), 0);
        EXPECT_INT(value_at(cloud, "amplitude", 0), 151);
        EXPECT(test_same_bytes(write_cloud(cloud, "b.las"), las.file), "the copy differs");
    }
}

HOST_TEST(las_labels_change_only_their_bits)
{
    test_enter_folder();
    for (int format = 0; format <= 6; format += 6) {
        const las_bytes las = random_file(spec_of(format, 0));
        voxen_cloud *cloud = read_cloud(test_write_file("a.las", las.file));
        voxen_field_set(field_of(cloud, NULL), 0, 31);
        las.points[format ? 16 : 15] |= 31;
        EXPECT(test_same_bytes(write_cloud(cloud, "b.las"), las.file), "format %d", format);
        voxen_error error;
        voxen_field_set(field_of(cloud, NULL), 0, 32);
        if (format == 0)
            EXPECT_IO(error, voxen_cloud_write(cloud, "b.las", &error), VOXEN_ERR_RANGE,
                      "at most 31");
    }
}

HOST_TEST(las_added_fields_become_extra_bytes)
{
    test_enter_folder();
    for (int variant = 0; variant < 6; variant++) {
        test_case("variant %d", variant);
        const las_spec spec = spec_of(variant % 2 ? 7 : 1, variant / 2 * 2);
        voxen_cloud *cloud = read_cloud(test_write_file("a.las", random_file(spec).file));
        add_values(cloud, "score", VOXEN_FIELD_F32, (double[POINTS]){0.25, 1});
        const test_bytes written = write_cloud(cloud, "b.las");
        const voxen_cloud *copy = read_cloud("b.las");
        expect_same_cloud(copy, cloud);
        EXPECT(value_at(copy, "score", 0) == 0.25, "the field is not found by its name");
        EXPECT(memmem(written.data, written.size, LAS_SYSTEM, sizeof LAS_SYSTEM), "no system");
        EXPECT_INT(memmem(written.data, written.size, LAS_TAIL, sizeof LAS_TAIL) != NULL,
                   variant % 2);
    }
}

static void expect_damage(size_t at, uint64_t value, size_t size, const char *words)
{
    test_case("%s", words);
    const las_bytes las = random_file(spec_of(6, 2));
    las_put(las.file.data + at, value, size);
    expect_refused("a.las", las.file, words);
}

HOST_TEST(las_damage_is_named)
{
    test_enter_folder();
    expect_damage(0, 'X', 1, "not a LAS file");
    expect_damage(25, 9, 1, "version is 1.9");
    expect_damage(94, 100, 2, "impossible");
    expect_damage(96, UINT32_MAX, 4, "ends before its points");
    expect_damage(100, UINT32_MAX, 4, "4294967295 records");
    expect_damage(104, 11, 1, "point format is 11");
    expect_damage(104, 0x86, 1, "no record says how");
    expect_damage(105, 12, 2, "a point has 12 bytes");
    expect_damage(107, 4, 4, "two counts differ");
    expect_damage(131, 0, 8, "scale 0");
    expect_damage(243, 1000000, 4, "outside the file");
    expect_damage(247, UINT64_MAX, 8, "promises 18446744073709551615 points");
    expect_damage(247, 0, 8, "counts 0 points, but the file holds 5");
    for (int format = 0; format <= 6; format += 6)
        for (test_bytes part = random_file(spec_of(format, 2)).file; --part.size > 0;)
            expect_refused("cut.las", part, "truncated");
}

HOST_TEST(laz_keeps_every_byte)
{
    test_enter_folder();
    require_laszip();
    for (int format = 0; format <= LAST_FORMAT; format++) {
        for (int points = 0; points <= 40; points += 20) {
            test_case("format %d, %d points", format, points);
            las_spec spec = spec_of(format, format % 2 * 3);
            spec.points = points;
            const las_bytes las = points ? random_file(spec) : las_make(spec);
            write_cloud(read_cloud(test_write_file("a.las", las.file)), "a.laz");
            const voxen_cloud *cloud = read_cloud("a.laz");
            EXPECT(strstr(voxen_cloud_get_source(cloud)->description, "compressed"), "it is plain");
            EXPECT(test_same_bytes(write_cloud(cloud, "b.las"), las.file), "the copy differs");
        }
    }
}

HOST_TEST(las_version_1_5_is_read_and_written_back)
{
    test_enter_folder();
    const las_bytes las = random_file((las_spec){5, 7, .points = POINTS});
    memcpy(las.file.data + 375, (double[]){2e8, 1e8}, 16);
    const voxen_cloud *cloud = read_cloud(test_write_file("a.las", las.file));
    EXPECT(voxen_cloud_positions(cloud)[2] == 5, "the first point is misplaced");
    EXPECT_INT(value_at(cloud, NULL, 0), 9);
    require_laszip();
    write_cloud(cloud, "b.laz");
    EXPECT(test_same_bytes(write_cloud(read_cloud("b.laz"), "c.las"), las.file),
           "the copy differs");
}

HOST_TEST(laz_is_never_written_under_a_copc_name)
{
    test_enter_folder();
    require_laszip();
    const voxen_cloud *cloud =
        read_cloud(test_write_file("a.copc.laz", test_read_file("probe.laz")));
    voxen_error error;
    EXPECT_IO(error, voxen_cloud_write(cloud, "b.COPC.laz", &error), VOXEN_ERR_FORMAT,
              "COPC is not");
    EXPECT(test_same_bytes(write_cloud(cloud, "b.laz"), test_read_file("probe.laz")),
           "the copy differs");
}

HOST_TEST(las_extra_bytes_declare_their_missing_value)
{
    test_enter_folder();
    const las_bytes las = random_file(spec_of(6, 2));
    char *descriptor = las.points - 192;
    descriptor[3] |= 1;
    las_put(descriptor + 40, 300, 8);
    const voxen_cloud *cloud = read_cloud(test_write_file("a.las", las.file));
    EXPECT(!voxen_field_has_data(field_of(cloud, "amplitude"), 0), "the mark counts as data");
    EXPECT(voxen_field_has_data(field_of(cloud, "amplitude"), 1), "a value counts as missing");
    EXPECT(test_same_bytes(write_cloud(cloud, "b.las"), las.file), "the copy differs");
}

static void expect_units(int record, test_bytes system, double horizontal, double vertical,
                         int epsg)
{
    const las_spec spec = {2, 1, POINTS, .record_number = record, .system = system};
    const voxen_cloud_source *source =
        voxen_cloud_get_source(read_cloud(test_write_file("a.las", las_make(spec).file)));
    EXPECT_INT(source->is_unprojected, horizontal < 0);
    EXPECT(source->horizontal_unit == fmax(horizontal, 0) && source->vertical_unit == vertical,
           "the units are %.10g and %.10g", source->horizontal_unit, source->vertical_unit);
    EXPECT_INT(source->epsg_code, epsg);
}

#define GLOBE "GEOGCS[\"g\",DATUM[\"d\",SPHEROID[\"s\",6378137,298]],UNIT[\"degree\",0.01745]]"
#define US_FOOT (1200.0 / 3937)

HOST_TEST(las_units_come_from_wkt)
{
    static const struct {
        const char *text;
        double horizontal, vertical; /* -1 for degrees. */
    } cases[] = {
        {"PROJCS[\"p [1]\"," GLOBE ",UNIT[\"metre\",1]]", 1, 1},
        {"PROJCS[\"p\"," GLOBE
         ",UNIT[\"Foot_US\",0.304800609601219]],VERTCS[\"v\",UNIT[\"Meter\",1.0]]",
         US_FOOT, 1},
        {"COMPD_CS[\"c\",PROJCS[\"p\"," GLOBE
         ",UNIT[\"m\",1]],VERT_CS[\"v\",UNIT[\"foot\",0.3048]]]",
         1, 0.3048},
        {"PROJCS[\"p\",UNIT[\"m\",1],VERTCS[\"v\",UNIT[\"US survey foot\",1.0]]]", 1, US_FOOT},
        {"BOUNDCRS[SOURCECRS[PROJCRS[\"p\",BASEGEOGCRS[\"g\",ELLIPSOID[\"e\",1,2,LENGTHUNIT["
         "\"metre\",1]]],\n"
         "  CONVERSION[\"c\",PARAMETER[\"e\",0,LENGTHUNIT[\"metre\",1]]],\n"
         "  AXIS[\"x\",east,LENGTHUNIT [\"Clarke's link\", 0.2011]]]],TARGETCRS[GEOGCRS[\"g\"]]]",
         0.2011, 0.2011},
        {GLOBE, -1, 0},
        {"COMPOUNDCRS[\"c\",GEOGCRS[\"g\",AXIS[\"lat\",north]],VERTCRS[\"v\",LENGTHUNIT[\"metre\","
         "1]]]",
         -1, 1},
        {"LOCAL_CS[\"l\",UNIT[\"unknown\",1]]", 0, 0},
        {"]]PROJCS[UNIT[\"", 0, 0},
    };
    test_enter_folder();
    for (int i = 0; i < COUNT_OF(cases); i++) {
        test_case("%s", cases[i].text);
        expect_units(2112, (test_bytes){(char *)cases[i].text, strlen(cases[i].text)},
                     cases[i].horizontal, cases[i].vertical, 0);
    }
}

HOST_TEST(las_units_come_from_geotiff_keys)
{
    static const struct {
        uint16_t keys[16];
        double horizontal, vertical;
        int epsg;
    } cases[] = {
        {{1, 1, 0, 3, 3072, 0, 1, 2263, 3076, 0, 1, 9003, 4099, 0, 1, 9001}, US_FOOT, 1, 0},
        {{1, 1, 0, 2, 3072, 0, 1, 32615, 4096, 0, 1, 6360}, 1, US_FOOT, 0},
        {{1, 1, 0, 2, 1024, 0, 1, 1, 3072, 0, 1, 2263}, US_FOOT, US_FOOT, 0},
        {{1, 1, 0, 2, 3072, 0, 1, 6539, 4096, 0, 1, 5703}, US_FOOT, 1, 0},
        {{1, 1, 0, 2, 3072, 0, 1, 2994, 4096, 0, 1, 5103}, 0.3048, 0.3048, 0},
        {{1, 1, 0, 2, 3072, 0, 1, 2263, 3076, 0, 1, 9001}, 1, 1, 0},
        {{1, 1, 0, 1, 3072, 0, 1, 2154}, 1, 1, 0},
        {{1, 1, 0, 1, 3072, 0, 1, 2314}, 0, 0, 2314}, /* Clarke's foot. */
        {{1, 1, 0, 1, 3072, 0, 1, 15000}, 0, 0, 15000},
        {{1, 1, 0, 1, 3072, 0, 1, 4326}, -1, 0, 0},
        {{1, 1, 0, 2, 1024, 0, 1, 2, 2048, 0, 1, 4326}, -1, 0, 0},
    };
    test_enter_folder();
    for (int i = 0; i < COUNT_OF(cases); i++) {
        test_case("case %d", i);
        expect_units(34735, (test_bytes){(char *)cases[i].keys, sizeof cases[i].keys},
                     cases[i].horizontal, cases[i].vertical, cases[i].epsg);
    }
}

HOST_TEST(laz_damage_and_a_missing_library_are_named)
{
    test_enter_folder();
    require_laszip();
    const test_bytes whole = test_read_file("probe.laz");
    for (test_bytes part = {whole.data, whole.size - 12}; part.size > 0; part.size--)
        expect_refused("cut.laz", part, "truncated");
    las_put(whole.data + 107, 2000000000, 4);
    expect_refused("a.laz", whole, "promises 2000000000 points");
    las_put(whole.data + 107, 40000, 4);
    expect_refused("a.laz", whole, "damaged");

    setenv("VOXEN_LASZIP", "absent.so", 1);
    voxen_cloud *cloud;
    voxen_error error;
    EXPECT_IO(error, voxen_cloud_read(&cloud, "probe.laz", NULL, &error), VOXEN_ERR_UNSUPPORTED,
              "conda-forge's laszip");
}
