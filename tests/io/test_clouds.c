/* Reading and writing clouds. */
#include "io/clouds.h"

#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>

#define XYZ "property float x\nproperty float y\nproperty float z\n"
#define TEXT_HEADER                                                                                \
    "ply\nformat ascii 1.0\nelement vertex 2\n" XYZ "property uchar label\nend_header\n"

HOST_TEST(ply_spellings_give_the_same_points)
{
    const test_bytes files[] = {
        TEST_LITERAL(TEXT_HEADER "1 2 3 7\n-0.5 0 4 200\n"),
        TEST_LITERAL("\xEF\xBB\xBF" TEXT_HEADER "  1.0\t2e0 +3 7 \n\n-.5 0 4 200"),
        TEST_LITERAL("ply\r\nformat ascii 1.0\r\ncomment x\r\nelement face 1\r\n"
                     "property list uchar int corners\r\nelement vertex 2\r\n"
                     "property float64 scalar_Label\r\nproperty int8 Z\r\nproperty double Y\r\n"
                     "property float32 X\r\nend_header\r\n3 0 1 1\r\n7 3 2 1\r\n200 4 0 -0.5\r\n"),
        TEST_LITERAL("ply\nformat binary_big_endian 1.0\nelement vertex 2\nproperty float x\n"
                     "property short y\nproperty char z\nproperty ushort label\nend_header\n"
                     "\x3f\x80\0\0\0\2\3\0\7\xbf\0\0\0\0\0\4\0\xc8"),
    };
    const double want[] = {1, 2, 3, -0.5, 0, 4};
    test_enter_folder();
    for (int i = 0; i < COUNT_OF(files); i++) {
        test_case("file %d", i);
        const voxen_cloud *cloud = read_cloud(test_write_file("a.ply", files[i]));
        REQUIRE(voxen_cloud_points(cloud) == 2, "wrong number of points");
        for (int j = 0; j < COUNT_OF(want); j++)
            EXPECT(voxen_cloud_positions(cloud)[j] == want[j], "value %d is wrong", j);
        EXPECT_INT(value_at(cloud, "label", 0), 7);
        EXPECT_INT(value_at(cloud, "label", 1), 200);
    }
}

HOST_TEST(ply_damage_is_named)
{
    test_enter_folder();
    expect_refused("a.ply", TEST_LITERAL(""), "empty");
    expect_refused("a.ply", TEST_LITERAL("x y z\n1 2 3\n"), "not a PLY file");
    expect_refused("a.ply", TEST_LITERAL(TEXT_HEADER "1 2 3 7\n"), "truncated");
    expect_refused("a.ply", TEST_LITERAL(TEXT_HEADER "1 2 3 7\n1,5 2 3 7\n"), "line 10: '1,5'");
    expect_refused("a.ply", TEST_LITERAL(TEXT_HEADER "1 2 3\n1 2 3 7 7\n"), "line 9 has no value");
    expect_refused("a.ply", TEST_LITERAL(TEXT_HEADER "1 2 3 7\n1 2 3 256\n"), "256");
    expect_refused("a.ply", TEST_LITERAL(TEXT_HEADER "1 2 3 7\n1 2 3 7\n1 2 3 7\n"), "follow");
    expect_refused("a.ply",
                   TEST_LITERAL("ply\nformat ascii 1.0\nelement vertex 99999999999\n" XYZ
                                "end_header\n1 2 3\n"),
                   "promises 99999999999");
    expect_refused("a.ply",
                   TEST_LITERAL("ply\nformat ascii 1.0\nelement vertex 0\nproperty float x\n"
                                "end_header\n"),
                   "have no 'y'");
    expect_refused("a.ply", TEST_LITERAL("ply\nformat ascii 1.0\nelement vertex 2\nend_header\n"),
                   "no values");
    expect_refused("a.obj", TEST_LITERAL("v 1 2 3\n"), "unsupported format");
}

static const double extremes[] = {
    [VOXEN_FIELD_I8] = INT8_MIN,    [VOXEN_FIELD_U8] = UINT8_MAX,  [VOXEN_FIELD_I16] = INT16_MIN,
    [VOXEN_FIELD_U16] = UINT16_MAX, [VOXEN_FIELD_I32] = INT32_MIN, [VOXEN_FIELD_U32] = UINT32_MAX,
    [VOXEN_FIELD_F32] = 0.25,       [VOXEN_FIELD_F64] = 0.1,
};

static voxen_cloud *cloud_of_every_type(int64_t points)
{
    voxen_cloud *cloud;
    voxen_error error;
    REQUIRE_IO(error, voxen_cloud_create(&cloud, points, &error));
    own_cloud(cloud);
    voxen_cloud_positions(cloud)[1] = 6277500.01;
    for (int type = 0; type < COUNT_OF(extremes); type++) {
        const voxen_field *field;
        REQUIRE_IO(error, voxen_cloud_add_field(cloud, &field, test_format("field%d", type),
                                                (voxen_field_type)type, &error));
        EXPECT(voxen_field_set(field, points - 1, extremes[type]), "type %d is too narrow", type);
    }
    return cloud;
}

HOST_TEST(ply_keeps_every_type_and_refuses_every_truncation)
{
    test_enter_folder();
    voxen_error error;
    REQUIRE_IO(error, voxen_cloud_write(cloud_of_every_type(2), "a.ply", &error));
    const voxen_cloud *cloud = read_cloud("a.ply");
    EXPECT(voxen_cloud_positions(cloud)[1] == 6277500.01, "a survey coordinate lost digits");
    for (int type = 0; type < COUNT_OF(extremes); type++) {
        EXPECT_INT(voxen_cloud_field(cloud, type)->type, type);
        EXPECT(value_at(cloud, test_format("field%d", type), 1) == extremes[type], "type %d", type);
    }
    for (test_bytes part = test_read_file("a.ply"); part.size-- > 0;) {
        test_case("the first %zu bytes", part.size);
        expect_refused("cut.ply", part, "cut.ply");
    }
}

HOST_TEST(kitti_scans_and_labels)
{
    const float points[] = {1, 2, 3, 0.5F, 4, 5, 6, 0.25F};
    const uint32_t labels[] = {40, 3U << 16 | 252, 10};
    const test_bytes scan = {(char *)points, sizeof points}, two = {(char *)labels, 8};
    test_enter_folder();
    REQUIRE(mkdir("velodyne", S_IRWXU) == 0 && mkdir("labels", S_IRWXU) == 0,
            "cannot make folders");
    test_write_file("labels/0.label", two);
    const voxen_cloud *cloud = read_cloud(test_write_file("velodyne/0.bin", scan));
    EXPECT_INT(voxen_cloud_positions(cloud)[5], 6);
    EXPECT(value_at(cloud, "intensity", 1) == 0.25, "wrong intensity");
    EXPECT_INT(value_at(cloud, "label", 1), 252);
    EXPECT_INT(value_at(cloud, "instance", 1), 3);
    voxen_error error;
    REQUIRE_IO(error, voxen_cloud_write(cloud, "out.label", &error));
    EXPECT(test_same_bytes(test_read_file("out.label"), two), "the labels changed");

    test_write_file("labels/0.label", (test_bytes){(char *)labels, sizeof labels});
    expect_refused("velodyne/0.bin", scan, "has 3 labels, but the scan has 2 points");
    expect_refused("cut.bin", (test_bytes){scan.data, scan.size - 3}, "truncated");
}

HOST_TEST(a_failed_write_leaves_the_old_file)
{
    test_enter_folder();
    const voxen_cloud *cloud = cloud_of_every_type(10000);
    const test_bytes old = TEST_LITERAL("the old content");
    test_write_file("a.ply", old);
    test_write_file("a.label", old);
    voxen_error error;
    EXPECT_INT(voxen_cloud_write(cloud, "a.label", &error) != VOXEN_OK, true);

    struct rlimit before;
    REQUIRE(getrlimit(RLIMIT_FSIZE, &before) == 0, "cannot read the limit");
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){1000, before.rlim_max});
    const voxen_status status = voxen_cloud_write(cloud, "a.ply", &error);
    setrlimit(RLIMIT_FSIZE, &before);
    EXPECT_IO(error, status, VOXEN_ERR_IO, "a.ply");
    EXPECT(test_same_bytes(test_read_file("a.ply"), old), "the cloud was touched");
    EXPECT(test_same_bytes(test_read_file("a.label"), old), "the labels were touched");
    EXPECT_INT(test_count_files(), 2);
}
