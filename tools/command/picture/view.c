#include "view.h"

#include <math.h>
#include <stdlib.h>

#include "command/cli.h"

enum { RIGHT, UP, NEARNESS, HEIGHT, MEASURES, MAX_SAMPLES = 4096 };

static const double heading = 0.45, elevation = 0.62; /* Radians. */
static const double outlier_share = 0.015;            /* At each end of each measure. */
static const double margin = 1.08;

typedef struct range {
    double low, high;
} range;

/* False if the point is not finite. */
static bool measure(double measures[MEASURES], const double *point)
{
    double ahead = point[1] * cos(heading) - point[0] * sin(heading);
    measures[RIGHT] = point[0] * cos(heading) + point[1] * sin(heading);
    measures[UP] = ahead * sin(elevation) + point[2] * cos(elevation);
    measures[NEARNESS] = point[2] * sin(elevation) - ahead * cos(elevation);
    measures[HEIGHT] = point[2];
    return isfinite(measures[RIGHT]) && isfinite(measures[UP]) && isfinite(measures[NEARNESS]);
}

static range bulk_of(const voxen_cloud *cloud, int which)
{
    double samples[MAX_SAMPLES], measures[MEASURES];
    int64_t points = voxen_cloud_points(cloud), count = 0;
    for (int64_t i = 0; i < points; i += points / MAX_SAMPLES + 1)
        if (measure(measures, voxen_cloud_positions(cloud) + 3 * i))
            samples[count++] = measures[which];
    if (count == 0)
        return (range){0, 1};
    qsort(samples, (size_t)count, sizeof *samples, cli_compare_doubles);
    int64_t outliers = (int64_t)(outlier_share * (double)count);
    range bulk = {samples[outliers], samples[count - 1 - outliers]};
    return bulk.high > bulk.low ? bulk : (range){bulk.low - 1, bulk.low + 1};
}

static double from_middle(double value, range bulk)
{
    return value - (bulk.low + bulk.high) / 2;
}

/* In pixels: sparse clouds get larger dots. */
static int dot_size(int64_t points, int width, int height)
{
    double side = sqrt((double)width * height / (double)(points + 1)) * 0.7;
    return (int)fmin(fmax(side, 2), 6);
}

view_pixel *view_render(const voxen_cloud *cloud, int width, int height)
{
    view_pixel *pixels = malloc((size_t)width * (size_t)height * sizeof *pixels);
    if (!pixels)
        return NULL;
    for (int i = 0; i < width * height; i++)
        pixels[i] = (view_pixel){-1, 0, -INFINITY};
    range bulk[MEASURES];
    for (int which = 0; which < MEASURES; which++)
        bulk[which] = bulk_of(cloud, which);
    double scale = fmin(width / (bulk[RIGHT].high - bulk[RIGHT].low),
                        height / (bulk[UP].high - bulk[UP].low)) /
                   margin;
    int dot = dot_size(voxen_cloud_points(cloud), width, height);

    for (int64_t i = 0; i < voxen_cloud_points(cloud); i++) {
        double at[MEASURES];
        if (!measure(at, voxen_cloud_positions(cloud) + 3 * i))
            continue;
        double x = 0.5 * width + scale * from_middle(at[RIGHT], bulk[RIGHT]);
        double y = 0.5 * height - scale * from_middle(at[UP], bulk[UP]);
        if (!(x >= 0 && x < width - dot && y >= 0 && y < height - dot))
            continue;
        double level = (at[HEIGHT] - bulk[HEIGHT].low) / (bulk[HEIGHT].high - bulk[HEIGHT].low);
        view_pixel seen = {i, (float)fmin(fmax(level, 0), 1),
                           (float)(scale * from_middle(at[NEARNESS], bulk[NEARNESS]))};
        for (int part = 0; part < dot * dot; part++) {
            view_pixel *pixel = &pixels[((int)y + part / dot) * width + (int)x + part % dot];
            if (seen.nearness > pixel->nearness)
                *pixel = seen;
        }
    }
    return pixels;
}
