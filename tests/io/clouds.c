#include "io/clouds.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_SEED_SIZE = 8192 };

static void destroy_cloud(void *cloud)
{
    voxen_cloud_destroy(cloud);
}

voxen_cloud *own_cloud(voxen_cloud *cloud)
{
    test_defer(destroy_cloud, cloud);
    return cloud;
}

void keep_as_seed(const char *path, const char *ending)
{
    const char *folder = getenv("VOXEN_TEST_SEEDS");
    const test_bytes content = folder ? test_read_file(path) : (test_bytes){0};
    if (!folder || content.size > MAX_SEED_SIZE)
        return;
    unsigned hash = 0;
    for (size_t i = 0; i < content.size; i++)
        hash = hash * 31 + (unsigned char)content.data[i];
    test_write_file(test_format("%s/%08x%s", folder, hash, ending), content);
}

voxen_cloud *read_cloud(const char *path)
{
    const voxen_cloud_options options = {sizeof options, .label_file = true, .keep_file = true};
    voxen_cloud *cloud;
    voxen_error error;
    REQUIRE_IO(error, voxen_cloud_read(&cloud, path, &options, &error));
    if (path[0] != '/')
        keep_as_seed(path, strrchr(path, '.'));
    return own_cloud(cloud);
}

const voxen_field *field_of(const voxen_cloud *cloud, const char *name)
{
    const voxen_field *field;
    voxen_error error;
    REQUIRE_IO(error, voxen_cloud_find_field(cloud, &field, name, &error));
    return field;
}

double value_at(const voxen_cloud *cloud, const char *name, int64_t point)
{
    return voxen_field_get(field_of(cloud, name), point);
}

const char *columns_of(const voxen_cloud *cloud)
{
    const voxen_cloud_source *source = voxen_cloud_get_source(cloud);
    const char *list = source->columns[0];
    for (int32_t i = 1; i < source->column_count; i++)
        list = test_format("%s,%s", list, source->columns[i]);
    return list;
}

test_bytes write_cloud(const voxen_cloud *cloud, const char *path)
{
    voxen_error error;
    REQUIRE_IO(error, voxen_cloud_write(cloud, path, &error));
    return test_read_file(path);
}

void add_values(voxen_cloud *cloud, const char *name, voxen_field_type type, const double *values)
{
    const voxen_field *field;
    voxen_error error;
    REQUIRE_IO(error, voxen_cloud_add_field(cloud, &field, name, type, &error));
    for (int64_t i = 0; i < voxen_cloud_points(cloud); i++)
        REQUIRE(voxen_field_set(field, i, values[i]), "%s cannot hold %g", name, values[i]);
}

void expect_refused(const char *path, test_bytes content, const char *words)
{
    const voxen_cloud_options options = {sizeof options, .label_file = true};
    voxen_cloud *cloud;
    voxen_error error;
    test_write_file(path, content);
    EXPECT_IO(error, voxen_cloud_read(&cloud, path, &options, &error), VOXEN_ERR_FORMAT, words);
    EXPECT(!cloud, "a failed read returned a cloud");
    voxen_cloud_destroy(cloud);
}

static bool same_bits(const void *a, const void *b, size_t size)
{
    return memcmp(a, b, size) == 0;
}

void expect_same_cloud(const voxen_cloud *copy, const voxen_cloud *original)
{
    const int64_t points = voxen_cloud_points(original);
    REQUIRE(voxen_cloud_points(copy) == points, "the number of points changed");
    EXPECT(same_bits(voxen_cloud_positions(copy), voxen_cloud_positions(original),
                     (size_t)points * 3 * sizeof(double)),
           "the positions changed");
    REQUIRE(voxen_cloud_field_count(copy) >= voxen_cloud_field_count(original), "a field is lost");
    for (int32_t i = 0; i < voxen_cloud_field_count(original); i++) {
        const voxen_field *want = voxen_cloud_field(original, i), *got = voxen_cloud_field(copy, i);
        int64_t wrong = 0;
        for (int64_t point = 0; point < points; point++) {
            const double a = voxen_field_get(got, point), b = voxen_field_get(want, point);
            wrong += !same_bits(&a, &b, sizeof a);
        }
        EXPECT(wrong == 0, "%d values of %s changed", (int)wrong, want->name);
    }
}
