#include "profile.h"

#include <math.h>
#include <stdlib.h>

enum { FEW_SAMPLES = 256, RANGE_SAMPLES = 2048, DENSITY_SAMPLES = 4096, PERCENT = 100 };
enum { MIN_DENSITY_POINTS = 100, POINTS_PER_CELL = 24, DENSITY_ROUNDS = 3, LAYERS = 1024 };
enum { MIN_DEGREE_POINTS = 3, HIGHER_THAN_WIDE = 100, MAX_DEGREES = 360 };

/* Lists at most `most` of the points in use, evenly spread, and returns their number. */
static int pick_points(int64_t *picked, const sample *item, int most)
{
    const int64_t used = item->verdict_counts[VOXEN_POINT_USED];
    const int count = used < most ? (int)used : most;
    const bool uses_all = used == voxen_cloud_points(item->cloud);
    for (int64_t i = 0, point = -1, seen = -1; i < count; i++) {
        const int64_t wanted = i * used / count;
        while (!uses_all && seen < wanted)
            seen += item->verdicts[++point] == VOXEN_POINT_USED;
        picked[i] = uses_all ? wanted : point;
    }
    return count;
}

/* Sorts the values, and leaves out `percent` of them at each end. */
static voxen_range trimmed_range(double *values, int count, int percent)
{
    if (count == 0)
        return (voxen_range){NAN, NAN};
    qsort(values, (size_t)count, sizeof *values, cli_compare_doubles);
    const int left_out = count * percent / PERCENT;
    return (voxen_range){values[left_out], values[count - 1 - left_out]};
}

voxen_range profile_range(const sample *item, const voxen_field *field)
{
    int64_t picked[RANGE_SAMPLES];
    double values[RANGE_SAMPLES];
    int count = 0;
    for (int i = 0, points = pick_points(picked, item, RANGE_SAMPLES); i < points; i++)
        if (voxen_field_has_data(field, picked[i]))
            values[count++] = voxen_field_get(field, picked[i]);
    return trimmed_range(values, count, 1);
}

static voxen_range range_along(const sample *item, int axis, int percent)
{
    int64_t picked[FEW_SAMPLES];
    double values[FEW_SAMPLES];
    const int count = pick_points(picked, item, FEW_SAMPLES);
    for (int i = 0; i < count; i++)
        values[i] = voxen_cloud_positions(item->cloud)[picked[i] * AXES + axis];
    return trimmed_range(values, count, percent);
}

/* Of the middle nine tenths of the points, along each axis. */
static void find_core(voxen_range core[AXES], const sample *item)
{
    for (int axis = 0; axis < AXES; axis++)
        core[axis] = range_along(item, axis, 5);
}

int64_t profile_count_sunken(const sample *item, double gap)
{
    int64_t layers[LAYERS] = {0}, count = 0; /* Downwards. The last has no floor. */
    const double top = range_along(item, 2, 40).low,
                 *positions = voxen_cloud_positions(item->cloud);
    for (int64_t i = 0, points = voxen_cloud_points(item->cloud); i < points; i++) {
        const double depth = (top - positions[i * AXES + 2]) / gap;
        if (item->verdicts[i] == VOXEN_POINT_USED && depth >= 0)
            layers[depth < LAYERS ? (int)depth : LAYERS - 1]++;
    }
    bool is_parted = false;
    for (int i = 0; i < LAYERS; i++) {
        is_parted |= layers[i] == 0;
        count += is_parted ? layers[i] : 0;
    }
    return count;
}

static double span_of(voxen_range range)
{
    return range.high - range.low;
}

bool profile_suggests_degrees(const sample *item)
{
    if (item->source.horizontal_unit > 0 ||
        item->verdict_counts[VOXEN_POINT_USED] < MIN_DEGREE_POINTS)
        return false;
    voxen_range core[AXES];
    find_core(core, item);
    for (int axis = 0; axis < 2; axis++)
        if (fmax(-core[axis].low, core[axis].high) > MAX_DEGREES || span_of(core[axis]) == 0)
            return false;
    return span_of(core[2]) > HIGHER_THAN_WIDE * fmax(span_of(core[0]), span_of(core[1]));
}

/* How many of the picked points share a cell with the median one. */
static double median_company(const sample *item, const int64_t *picked, int count,
                             const voxen_range core[AXES], double cell_size)
{
    const double far = 1 << 20;
    double cells[DENSITY_SAMPLES];
    for (int i = 0; i < count; i++) {
        const double *position = voxen_cloud_positions(item->cloud) + picked[i] * AXES;
        cells[i] = 0;
        for (int axis = 0; axis < 2; axis++)
            cells[i] = 4 * far * cells[i] +
                       fmax(-far, fmin(floor((position[axis] - core[axis].low) / cell_size), far));
    }
    qsort(cells, (size_t)count, sizeof *cells, cli_compare_doubles);
    int points_by_company[DENSITY_SAMPLES] = {0}, company = 0;
    for (int first = 0, end = 0; first < count; first = end) {
        while (end < count && cells[end] == cells[first])
            end++;
        points_by_company[end - first - 1] += end - first;
    }
    for (int passed = points_by_company[0]; 2 * passed < count;)
        passed += points_by_company[++company];
    return company;
}

/* The cells are sized to hold enough points to count, so that gaps and strays do not thin it. */
double profile_density(const sample *item)
{
    int64_t picked[DENSITY_SAMPLES];
    const int count = pick_points(picked, item, DENSITY_SAMPLES);
    if (count < MIN_DENSITY_POINTS)
        return 0;
    voxen_range core[AXES];
    find_core(core, item);
    double density = count / (span_of(core[0]) * span_of(core[1]));
    for (int round = 0; round < DENSITY_ROUNDS && isnormal(density); round++) {
        const double company =
            median_company(item, picked, count, core, sqrt(POINTS_PER_CELL / density));
        density *= fmax(company, 1) / POINTS_PER_CELL;
    }
    density *= (double)item->verdict_counts[VOXEN_POINT_USED] / count;
    return isnormal(density) ? density : 0;
}

void profile_bounds(voxen_range bounds[AXES], const sample *item)
{
    const double *position = voxen_cloud_positions(item->cloud);
    for (int axis = 0; axis < AXES; axis++)
        bounds[axis] = (voxen_range){INFINITY, -INFINITY};
    for (int64_t i = 0, points = voxen_cloud_points(item->cloud); i < points;
         i++, position += AXES) {
        for (int axis = 0; item->verdicts[i] == VOXEN_POINT_USED && axis < AXES; axis++) {
            bounds[axis].low =
                position[axis] < bounds[axis].low ? position[axis] : bounds[axis].low;
            bounds[axis].high =
                position[axis] > bounds[axis].high ? position[axis] : bounds[axis].high;
        }
    }
}

void profile_measure(voxen_range *profile, const sample *item, const voxen_model_info *model)
{
    for (int32_t i = 0; i < model->feature_count; i++) {
        const voxen_field *field;
        const bool is_field =
            model->features[i].source == VOXEN_FEATURE_FIELD &&
            voxen_cloud_find_field(item->cloud, &field, model->features[i].field, NULL) == VOXEN_OK;
        profile[i] = is_field ? profile_range(item, field) : (voxen_range){0, 0};
    }
    const double density = profile_density(item);
    profile[model->feature_count] = (voxen_range){density, density};
}
