#include "io/las.h"

#include "harness/matrix.h"

#include <math.h>
#include <string.h>

void las_put(char *at, uint64_t value, size_t size)
{
    memcpy(at, &value, size);
}

/* Returns where its data goes. */
static char *start_record(char *at, const char *owner, int number, size_t size, bool extended)
{
    memcpy(at + 2, owner, strlen(owner) + 1);
    las_put(at + 18, (uint64_t)number, 2);
    las_put(at + 20, size, extended ? 8 : 2);
    return at + (extended ? 60 : 54);
}

las_bytes las_make(las_spec spec)
{
    static const size_t point_sizes[] = {20, 28, 26, 34, 57, 63, 30, 36, 38, 59, 67};
    static const size_t header_sizes[] = {227, 227, 227, 235, 375, 393};
    static const double frame[] = {0.01, 0.01, 0.01, LAS_EAST, LAS_NORTH, 0,
                                   1e9,  -1e9, 1e9,  -1e9,     1e9,       -1e9};
    const size_t point_size = point_sizes[spec.format] + (size_t)spec.extra_bytes;
    const test_bytes system =
        spec.record_number ? spec.system : (test_bytes){LAS_SYSTEM, sizeof LAS_SYSTEM};
    char *file = test_alloc(1024 + (int64_t)system.size + spec.points * (int64_t)point_size, 1);
    memcpy(file, "LASF", 5);
    file[24] = 1, file[25] = (char)spec.minor_version;
    las_put(file + 94, header_sizes[spec.minor_version], 2);
    las_put(file + 100, spec.extra_bytes ? 2 : 1, 4);
    file[104] = (char)spec.format;
    las_put(file + 105, point_size, 2);
    las_put(file + 107, spec.format < 6 ? (uint64_t)spec.points : 0, 4);
    memcpy(file + 131, frame, sizeof frame);

    char *at = start_record(file + header_sizes[spec.minor_version], "LASF_Projection",
                            spec.record_number ? spec.record_number : 2112, system.size, false);
    at = mempcpy(at, system.data, system.size);
    if (spec.extra_bytes) {
        at = start_record(at, "LASF_Spec", 4, 192, false);
        memcpy(at + 2, "\3\30Amplitude", 12);
        memcpy(at + 112, &(double){0.5}, 8);
        memcpy(at + 136, &(double){1}, 8);
        at += 192;
    }
    char *points = at;
    las_put(file + 96, (uint64_t)(points - file), 4);
    at += (size_t)spec.points * point_size;
    if (spec.minor_version >= 4) {
        las_put(file + 235, (uint64_t)(at - file), 8);
        las_put(file + 243, 1, 4);
        las_put(file + 247, (uint64_t)spec.points, 8);
        at = mempcpy(start_record(at, "someone", 7, sizeof LAS_TAIL, true), LAS_TAIL,
                     sizeof LAS_TAIL);
    }
    return (las_bytes){{file, (size_t)(at - file)}, points, point_size};
}

town_point *las_town(int64_t points, uint64_t seed)
{
    town_point *town = test_alloc(points + 100, sizeof *town);
    const double side = sqrt((double)points / 20), plot = 8;
    test_random random = {seed};
    for (int64_t i = 0; i < points; i++) {
        const double x = test_uniform(&random, 0, side), y = test_uniform(&random, 0, side);
        test_random of_plot = {seed + (uint64_t)(x / plot) * 100003 + (uint64_t)(y / plot) * 7};
        const bool has_house = test_integer(&of_plot, 0, 1);
        const double height = test_uniform(&of_plot, 3, 8);
        const double dx = fabs(fmod(x, plot) - plot / 2), dy = fabs(fmod(y, plot) - plot / 2);
        double z = 20 + 0.02 * x + 0.3 * sin(y / 9);
        int class = 2;
        if (has_house && dx < 3 && dy < 2.5)
            class = 6, z += height - 0.4 * dy;
        else if (!has_house && hypot(dx, dy) < 3 && test_integer(&random, 0, 3))
            class = 5, z += height + test_uniform(&random, -2, 2);
        town[i] = (town_point){x, y, z, (int)test_integer(&random, 500, 1500), .class = class};
    }
    return town;
}

void las_write(const char *path, las_spec spec, const town_point *points)
{
    const test_scope scope = test_scope_open();
    const las_bytes las = las_make(spec);
    const double offsets[] = {LAS_EAST, LAS_NORTH, 0};
    double bounds[][2] = {{-1e9, 1e9}, {-1e9, 1e9}, {-1e9, 1e9}};
    for (int64_t i = 0; i < spec.points; i++) {
        const town_point *own = &points[i];
        char *point = las.points + (size_t)i * las.point_size;
        for (size_t axis = 0; axis < 3; axis++) {
            const double value = ((double[]){own->x, own->y, own->z})[axis];
            las_put(point + 4 * axis, (uint64_t)lround(100 * value), 4);
            bounds[axis][0] = fmax(bounds[axis][0], offsets[axis] + value);
            bounds[axis][1] = fmin(bounds[axis][1], offsets[axis] + value);
        }
        las_put(point + 12, (uint64_t)own->intensity, 2);
        las_put(point + 14,
                (uint64_t)(spec.format == 6 ? 0x11 | own->is_withheld << 10 | own->class << 16
                                            : 0x09 | own->is_withheld << 15 | own->class << 8),
                3);
        memcpy(point + las.point_size - 8, &(double){(double)i}, 8);
    }
    memcpy(las.file.data + 179, bounds, sizeof bounds);
    test_write_file(path, las.file);
    test_scope_close(scope);
}

void las_write_town(const char *path, int64_t points, uint64_t seed)
{
    const test_scope scope = test_scope_open();
    las_write(path, (las_spec){4, 6, .points = points}, las_town(points, seed));
    test_scope_close(scope);
}
