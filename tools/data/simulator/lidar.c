/* Casting a LiDAR's rays through a street. */
#include "street.h"

#include <math.h>
#include <stdlib.h>

enum { BEAMS = 64 };

static const double sensor_height = 1.73;
static const double lowest_beam = -0.42, highest_beam = 0.2; /* Radians. */
static const double max_range = 45, range_noise = 0.02, intensity_noise = 0.1;

typedef struct ray {
    double origin[3], direction[3];
} ray;

/* The stretch of a ray that is inside a solid; empty if `enters` is not below `leaves`. */
typedef struct span {
    double enters, leaves;
} span;

typedef struct echo {
    double position[3], intensity;
    street_label label;
} echo;

static span overlap(span a, span b)
{
    return (span){a.enters > b.enters ? a.enters : b.enters,
                  a.leaves < b.leaves ? a.leaves : b.leaves};
}

/* Within the unit ball of the first `axes` axes. */
static span within_ball(const ray *path, int axes)
{
    double a = 0, b = 0, c = -1;
    for (int axis = 0; axis < axes; axis++) {
        a += path->direction[axis] * path->direction[axis];
        b += path->direction[axis] * path->origin[axis];
        c += path->origin[axis] * path->origin[axis];
    }
    if (b * b <= a * c)
        return (span){0, 0};
    double root = sqrt(b * b - a * c);
    return (span){(-b - root) / a, (-b + root) / a};
}

/* Only the first `axes` axes are considered: two give the solid's shadow on the ground. */
static span within(const solid *body, const ray *path, int axes)
{
    ray unit;
    span inside = {0, max_range};
    for (int axis = 0; axis < axes; axis++) {
        unit.origin[axis] = (path->origin[axis] - body->centre[axis]) / body->radius[axis];
        unit.direction[axis] = path->direction[axis] / body->radius[axis];
        double middle = -unit.origin[axis] / unit.direction[axis];
        double half = 1 / fabs(unit.direction[axis]);
        inside = overlap(inside, (span){middle - half, middle + half});
    }
    if (body->shape == SOLID_BOX)
        return inside;
    return overlap(inside, within_ball(&unit, body->shape == SOLID_CYLINDER ? 2 : axes));
}

static bool shoot(echo *result, const ray *path, const solid *const *solids, int count,
                  random_source *random)
{
    const solid *nearest = NULL;
    double range = max_range;
    for (int i = 0; i < count; i++) {
        span inside = within(solids[i], path, 3);
        if (inside.enters < inside.leaves && inside.enters < range)
            range = inside.enters, nearest = solids[i];
    }
    if (!nearest)
        return false;
    range += random_between(random, -range_noise, range_noise + nearest->depth);
    for (int axis = 0; axis < 3; axis++)
        result->position[axis] = range * path->direction[axis];
    result->intensity = random_around(random, nearest->reflectance, intensity_noise);
    result->label = nearest->label;
    return true;
}

/* Fires all beams at one azimuth, and returns the number of echoes. */
static int scan_column(echo *echoes, const street *scene, double azimuth, random_source *random)
{
    ray path = {{0, scene->sensor_y, sensor_height}, {cos(azimuth), sin(azimuth), 0}};
    const solid *crossed[MAX_SOLIDS];
    int solids = 0, count = 0;
    for (int i = 0; i < scene->count; i++) {
        span inside = within(&scene->solids[i], &path, 2);
        if (inside.enters < inside.leaves)
            crossed[solids++] = &scene->solids[i];
    }
    for (int beam = 0; beam < BEAMS; beam++) {
        double pitch = lowest_beam + (highest_beam - lowest_beam) * beam / (BEAMS - 1);
        path.direction[0] = cos(azimuth) * cos(pitch);
        path.direction[1] = sin(azimuth) * cos(pitch);
        path.direction[2] = sin(pitch);
        count += shoot(&echoes[count], &path, crossed, solids, random);
    }
    return count;
}

static bool store(voxen_cloud **cloud, const echo *echoes, int64_t count, voxen_error *error)
{
    const voxen_field *intensity, *label;
    if (voxen_cloud_create(cloud, count, error) != VOXEN_OK ||
        voxen_cloud_add_field(*cloud, &intensity, "intensity", VOXEN_FIELD_F32, error) !=
            VOXEN_OK ||
        voxen_cloud_add_field(*cloud, &label, "label", VOXEN_FIELD_I32, error) != VOXEN_OK)
        return false;
    for (int64_t i = 0; i < count; i++) {
        for (int axis = 0; axis < 3; axis++)
            voxen_cloud_positions(*cloud)[3 * i + axis] = (float)echoes[i].position[axis];
        voxen_field_set(intensity, i, echoes[i].intensity);
        voxen_field_set(label, i, echoes[i].label);
    }
    return true;
}

cli_status street_scan(voxen_cloud **cloud, uint64_t seed, int columns)
{
    *cloud = NULL;
    echo *echoes = cli_array((int64_t)BEAMS * columns, sizeof *echoes);
    if (!echoes)
        return cli_no_memory();
    random_source random = random_start(seed, 0);
    street scene;
    street_generate(&scene, &random);
    int64_t count = 0;
    /* Half a step keeps every ray off the axes, where within() would divide by zero. */
    for (int column = 0; column < columns; column++)
        count += scan_column(echoes + count, &scene, 2 * M_PI * (column + 0.5) / columns, &random);

    voxen_error error;
    bool stored = store(cloud, echoes, count, &error);
    free(echoes);
    if (stored)
        return CLI_OK;
    voxen_cloud_destroy(*cloud);
    *cloud = NULL;
    return cli_fail("%s", error.message);
}
