/* PCD and NPY, writing PLY back, and the files of other programs. */
#include "harness/matrix.h"
#include "io/clouds.h"
#include "io/command.h"

#include <jansson.h>
#include <lzf.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static test_bytes joined(const char *header, const void *body, size_t size)
{
    char *data = test_alloc((int64_t)(strlen(header) + size + 1), 1);
    memcpy(stpcpy(data, header), body, size);
    return (test_bytes){data, strlen(header) + size};
}

/* Changes the first field, adds another, and reads the result back. */
static void check_round_trip(voxen_cloud *cloud, const char *path)
{
    double *codes = test_alloc(voxen_cloud_points(cloud), sizeof *codes);
    for (int64_t i = 0; i < voxen_cloud_points(cloud); i++)
        codes[i] = (double)(i % 100);
    if (voxen_cloud_field_count(cloud))
        voxen_field_set(voxen_cloud_field(cloud, 0), 0, 77);
    add_values(cloud, "predicted", VOXEN_FIELD_I32, codes);
    write_cloud(cloud, path);
    expect_same_cloud(read_cloud(path), cloud);
}

#define PCD_HEADER                                                                                 \
    "# a remark\nVERSION .7\nFIELDS x y z rgb bins\nSIZE 4 4 4 4 2\nTYPE F F F F I\n"              \
    "COUNT 1 1 1 1 2\nWIDTH 1\nHEIGHT 2\nVIEWPOINT 0 0 0 1 0 0 0\nPOINTS 2\nDATA "

static test_bytes pcd_file(int encoding)
{
    const struct {
        float position[3];
        uint32_t color;
        int16_t bins[2];
    } records[] = {{{1, 2, 3}, 0x4A8040E0, {-1, 7}}, {{NAN, NAN, NAN}, 0, {0, 8}}};
    const struct {
        float position[6];
        uint32_t color[2];
        int16_t bins[4];
    } columns = {{1, NAN, 2, NAN, 3, NAN}, {0x4A8040E0, 0}, {-1, 7, 0, 8}};
    uint32_t packed[32] = {0, sizeof columns};
    packed[0] = lzf_compress(&columns, sizeof columns, packed + 2, sizeof packed - 8);
    return encoding == 0
               ? TEST_LITERAL(PCD_HEADER "ascii\n1 2 3 4.202608e+06 -1 7\nnan nan nan 0 0 8\n")
           : encoding == 1 ? joined(PCD_HEADER "binary\n", records, sizeof records)
                           : joined(PCD_HEADER "binary_compressed\n", packed, 8 + packed[0]);
}

HOST_TEST(pcd_encodings_give_the_same_points)
{
    test_enter_folder();
    for (int encoding = 0; encoding < 3; encoding++) {
        test_case("encoding %d", encoding);
        voxen_cloud *cloud = read_cloud(test_write_file("a.pcd", pcd_file(encoding)));
        EXPECT_TEXT(columns_of(cloud), "x,y,z,rgb,bins");
        EXPECT(voxen_cloud_positions(cloud)[2] == 3 && isnan(voxen_cloud_positions(cloud)[3]),
               "wrong positions");
        EXPECT_INT(value_at(cloud, "red", 0), 0x80);
        EXPECT_INT(value_at(cloud, "green", 0), 0x40);
        EXPECT_INT(value_at(cloud, "blue", 0), 0xE0);
        EXPECT_INT(value_at(cloud, "bins_0", 0), -1);
        EXPECT_INT(value_at(cloud, "bins_1", 1), 8);
        check_round_trip(cloud, "b.pcd");
        EXPECT(strstr(test_read_file("b.pcd").data, "1 2 1\nWIDTH 1\nHEIGHT 2\nVIEWPOINT"),
               "the header changed");
    }
}

HOST_TEST(pcd_damage_is_named)
{
    test_enter_folder();
    for (int encoding = 0; encoding < 3; encoding++)
        for (test_bytes part = pcd_file(encoding); --part.size > 0;)
            if (encoding > 0 || part.size < pcd_file(0).size - 1)
                expect_refused("cut.pcd", part, "cut.pcd");
    expect_refused("a.pcd", TEST_LITERAL("FIELDS x y z\nPOINTS 99999999999\nDATA binary\n123"),
                   "promises 99999999999");
    expect_refused("a.pcd", TEST_LITERAL("FIELDS x y z\nWIDTH 2\nPOINTS 3\nDATA ascii\n"),
                   "WIDTH times HEIGHT");
    expect_refused("a.pcd", TEST_LITERAL("FIELDS x y z\nSIZE 4 4 3\nPOINTS 0\nDATA ascii\n"),
                   "'z'");
    expect_refused("a.pcd",
                   TEST_LITERAL("FIELDS x y z\nCOUNT 1 1 999999999\nPOINTS 0\nDATA ascii\n"),
                   "absurd");
    expect_refused("a.pcd",
                   TEST_LITERAL(PCD_HEADER "binary_compressed\n\1\0\0\0\xff\xff\xff\xff\0"),
                   "too few");
    expect_refused("a.pcd",
                   TEST_LITERAL(PCD_HEADER "binary_compressed\n\2\0\0\0\x28\0\0\0\xff\xff"),
                   "damaged");
}

static test_bytes npy_file(const char *descr, const char *order, const char *shape, test_bytes body)
{
    const char *text =
        test_format("{'descr': %s, 'fortran_order': %s, 'shape': %s, }\n", descr, order, shape);
    const test_bytes file = joined(test_format("\x93NUMPY\1___%s", text), body.data, body.size);
    memcpy(file.data + 7, (char[]){0, (char)strlen(text), 0}, 3);
    return file;
}

HOST_TEST(npy_layouts_give_the_same_points)
{
    const test_bytes rows = TEST_LITERAL("\1\2\3\7\4\5\6\10");
    const test_bytes files[] = {
        npy_file("'|u1'", "False", "(2, 4)", rows),
        npy_file("'|i1'", "False", "(1L, 2L, 4L)", rows),
        npy_file("(['x', '|u1'], ['y', '|u1'], ('z', '|u1'), ('label', '|u1'), )", "False", "[2]",
                 rows),
        npy_file("'>i2'", "True", "(2, 4)", TEST_LITERAL("\0\1\0\4\0\2\0\5\0\3\0\6\0\7\0\10")),
        npy_file(
            "[('Z', '|u1'), ('name', '|S2'), ('y', '>u2'), ('x', '|i1'), ('label', '<i8', (1,))]",
            "False", "(2,)", TEST_LITERAL("\3ab\0\2\1\7\0\0\0\0\0\0\0\6cd\0\5\4\10\0\0\0\0\0\0\0")),
    };
    test_enter_folder();
    for (int i = 0; i < COUNT_OF(files); i++) {
        test_case("file %d", i);
        voxen_cloud *cloud = read_cloud(test_write_file("a.npy", files[i]));
        for (int j = 0; j < 6; j++)
            EXPECT_INT(voxen_cloud_positions(cloud)[j], j + 1);
        EXPECT_INT(voxen_field_get(voxen_cloud_field(cloud, 0), 1), 8);
        check_round_trip(cloud, "b.npy");
        for (test_bytes part = files[i]; --part.size > 0;)
            expect_refused("cut.npy", part, "truncated");
    }
    expect_refused("a.npy", npy_file("'|O'", "False", "(2, 4)", rows), "'|O' is not read");
    expect_refused("a.npy", npy_file("'|u1'", "False", "(8,)", rows), "(points, 3 or more)");
    expect_refused("a.npy", npy_file("'|u1'", "False", "(3, 1000)", rows), "transposed");
    expect_refused("a.npy", npy_file("'|u1'", "False", "(99999999999, 4)", rows), "99999999999");
}

HOST_TEST(npy_with_halves_and_latin_1_names)
{
    test_enter_folder();
    voxen_cloud *cloud = read_cloud(test_write_file(
        "a.npy",
        npy_file("[('x', '<f2'), ('y', '>f2'), ('z', '<f2'), ('h\xF6he', '<f2'), ('c', '<c8')]",
                 "False", "(1,)",
                 TEST_LITERAL("\0\x3E\xC0\0\1\0\xFF\x7B"
                              "whatever"))));
    const double *position = voxen_cloud_positions(cloud);
    EXPECT(position[0] == 1.5 && position[1] == -2 && position[2] == 0x1p-24, "wrong position");
    EXPECT_INT(value_at(cloud, "höhe", 0), 65504);
    voxen_field_set(field_of(cloud, "höhe"), 0, 0.1);
    add_values(cloud, "класс", VOXEN_FIELD_U8, (double[]){7});
    write_cloud(cloud, "b.npy");
    EXPECT(value_at(read_cloud("b.npy"), "höhe", 0) == 0.0999755859375,
           "0.1 is not rounded to the nearest half");
    EXPECT_INT(value_at(read_cloud("b.npy"), "класс", 0), 7);

    cloud = read_cloud(test_write_file(
        "a.npy", npy_file("'<f2'", "False", "(1, 3)", TEST_LITERAL("\0\x3C\0\0\0\0"))));
    add_values(cloud, "label", VOXEN_FIELD_I32, (double[]){2048});
    write_cloud(cloud, "b.npy");
    EXPECT_INT(value_at(read_cloud("b.npy"), "column3", 0), 2048);
    voxen_error error;
    voxen_field_set(field_of(cloud, "label"), 0, 2049);
    EXPECT_IO(error, voxen_cloud_check_write(cloud, "c.npy", &error), VOXEN_ERR_RANGE,
              "cannot hold");
}

HOST_TEST(scans_of_another_width_ask_for_columns)
{
    enum { ROWS = 840, MAX_WIDTH = 8 };
    static const double ranges[MAX_WIDTH][2] = {{-40, 40}, {-40, 40}, {-2, 1},  {0, 1},
                                                {0, 32},   {0, 255},  {0, 255}, {0, 255}};
    static float values[ROWS * MAX_WIDTH];
    static double doubles[ROWS * 4];
    test_enter_folder();
    test_random random = {1};
    for (int width = 3; width <= MAX_WIDTH; width++) {
        test_case("%d values", width);
        for (int i = 0; i < ROWS * width; i++)
            values[i] = (float)test_uniform(&random, ranges[i % width][0], ranges[i % width][1]);
        const test_bytes file = {(char *)values, (size_t)width * ROWS * sizeof(float)};
        if (width == 4)
            EXPECT_INT(voxen_cloud_points(read_cloud(test_write_file("a.bin", file))), ROWS);
        else
            expect_refused("a.bin", file, "--columns");
    }
    for (int i = 0; i < COUNT_OF(doubles); i++)
        doubles[i] = test_uniform(&random, ranges[i % 4][0], ranges[i % 4][1]);
    expect_refused("a.bin", (test_bytes){(char *)doubles, sizeof doubles}, "float32");
}

HOST_TEST(ply_is_written_back_with_its_faces_and_comments)
{
#define MESH(property, first, second)                                                              \
    "ply\r\nformat ascii 1.0\r\ncomment mine\r\nelement vertex 2\r\nproperty float x\r\n"          \
    "property float y\r\nproperty float z\r\nproperty list uchar int near\r\nproperty uchar "      \
    "class\r\n" property "element face 1\r\nproperty list uchar int corners\r\nend_header\r\n"     \
    "1.50 2 3 1 1 " first "\r\n4 5 6 0 " second "\r\n3 0 1 1\r\n"
    test_enter_folder();
    voxen_cloud *cloud = read_cloud(test_write_file("a.ply", TEST_LITERAL(MESH("", "1", "2"))));
    check_round_trip(cloud, "b.ply");
    EXPECT_TEXT(test_read_file("b.ply").data, MESH("property int predicted\r\n", "77 0", "2 1"));
}

static void check_statistics(const json_t *info, char **cells)
{
    static const char *const keys[] = {"min", "max", "mean"};
    for (int i = 0; i < 9; i++) {
        const double want = strtod(cells[i], NULL);
        const double got =
            json_number_value(json_array_get(json_object_get(info, keys[i / 3]), i % 3));
        EXPECT(fabs(got - want) <= 1e-6 + (fabs(want) < 1000 ? 1e-7 * fabs(want) : 0),
               "%s %d is %.12g, not %.12g", keys[i / 3], i % 3, got, want);
    }
}

/* A line of expected.tsv: name, points, finite points, 3 each of min, max and mean, fields. */
static void check_real_file(char *line)
{
    enum { COLUMNS = 13 };
    char *cells[COLUMNS];
    for (int i = 0; i < COLUMNS; i++)
        cells[i] = strsep(&line, "\t");
    test_case("%s", cells[0]);
    const char *path = test_shared_path(test_format("data/formats/%s", cells[0]));
    const test_outcome outcome = succeed(test_format("info --json %s", path));
    EXPECT_INT(number_in(outcome, "points"), strtol(cells[1], NULL, 10));
    EXPECT_INT(number_in(outcome, "finite_points"), strtol(cells[2], NULL, 10));
    json_t *info = json_loads(outcome.out, 0, NULL), *name;
    check_statistics(info, cells + 3);
    const char *fields = "";
    size_t index;
    json_array_foreach (json_object_get(info, "fields"), index, name)
        fields = test_format("%s%s%s", fields, index ? "," : "", json_string_value(name));
    json_decref(info);
    EXPECT_TEXT(fields, cells[COLUMNS - 1]);
    if (!strstr(cells[0], ".bin"))
        check_round_trip(read_cloud(path), cells[0]);
}

static void check_real_files(bool compressed)
{
    char *rest = test_read_file(test_shared_path("data/formats/expected.tsv")).data;
    test_enter_folder();
    int files = 0;
    for (strsep(&rest, "\n"); rest && *rest;) {
        char *line = strsep(&rest, "\n");
        if ((strstr(line, ".laz\t") != NULL) == compressed) {
            check_real_file(line);
            files++;
        }
    }
    EXPECT(files > 0, "no file is listed");
}

HOST_TEST(files_of_other_programs)
{
    check_real_files(false);
}

HOST_TEST(laz_files_of_other_programs)
{
    check_real_files(true);
}
