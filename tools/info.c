/* voxen info */
#include <inttypes.h>
#include <math.h>

#include "commands.h"
#include "pipeline/dataset.h"

enum { MIN, MAX, MEAN, STATISTICS };
static const char *const statistic_names[STATISTICS] = {"min", "max", "mean"};

typedef struct extent {
    int64_t finite;
    double values[STATISTICS][AXES];
} extent;

static extent measure(const voxen_cloud *cloud)
{
    extent all = {0};
    long double sums[AXES] = {0}; /* Survey coordinates would lose digits in a double. */
    for (int64_t i = 0; i < voxen_cloud_points(cloud); i++) {
        const double *point = voxen_cloud_positions(cloud) + i * AXES;
        if (!isfinite(point[0]) || !isfinite(point[1]) || !isfinite(point[2]))
            continue;
        for (int axis = 0; axis < AXES; axis++) {
            if (!all.finite || point[axis] < all.values[MIN][axis])
                all.values[MIN][axis] = point[axis];
            if (!all.finite || point[axis] > all.values[MAX][axis])
                all.values[MAX][axis] = point[axis];
            sums[axis] += point[axis];
        }
        all.finite++;
    }
    for (int axis = 0; all.finite && axis < AXES; axis++)
        all.values[MEAN][axis] = (double)(sums[axis] / all.finite);
    return all;
}

static cli_status print_text(const voxen_cloud *cloud, const extent *all)
{
    printf("points  %" PRId64 " (%" PRId64 " finite)\nfields  x, y, z", voxen_cloud_points(cloud),
           all->finite);
    for (int32_t i = 0; i < voxen_cloud_field_count(cloud); i++)
        printf(", %s", voxen_cloud_field(cloud, i)->name);
    putchar('\n');
    for (int i = 0; all->finite && i < STATISTICS; i++)
        printf("%-7s %14.4f %14.4f %14.4f\n", statistic_names[i], all->values[i][0],
               all->values[i][1], all->values[i][2]);
    return CLI_OK;
}

static cli_status print_json(const voxen_cloud *cloud, const extent *all)
{
    json_t *fields = json_pack("[sss]", "x", "y", "z");
    for (int32_t i = 0; i < voxen_cloud_field_count(cloud); i++) {
        const char *name = voxen_cloud_field(cloud, i)->name;
        if (json_array_append_new(fields, json_string(name)) != 0) {
            json_decref(fields);
            return cli_fail("the field name '%s' is not UTF-8, which JSON needs", name);
        }
    }
    json_t *triples[STATISTICS];
    for (int i = 0; i < STATISTICS; i++) {
        const double *values = all->values[i];
        triples[i] =
            all->finite ? json_pack("[fff]", values[0], values[1], values[2]) : json_null();
    }
    return cli_print_json(json_pack("{sI sI so so so so}", "points",
                                    (json_int_t)voxen_cloud_points(cloud), "finite_points",
                                    (json_int_t)all->finite, "min", triples[MIN], "max",
                                    triples[MAX], "mean", triples[MEAN], "fields", fields));
}

cli_status command_info(int argc, char **argv)
{
    const char *path = NULL;
    bool json;
    const cli_option options[] = {
        {"FILE", NULL, "a KITTI scan (.bin) or a PLY file", .text = &path},
    };
    cli_syntax syntax = {"Prints a cloud's point count and fields, and the bounds and mean of the\n"
                         "points whose position is finite.",
                         options, COUNT_OF(options), &json, NULL};
    CLI_TRY(cli_parse(&syntax, argc, argv));

    voxen_cloud *cloud;
    voxen_error error;
    if (voxen_cloud_read(&cloud, path, NULL, &error) != VOXEN_OK)
        return cli_fail("%s", error.message);
    extent all = measure(cloud);
    cli_status status = json ? print_json(cloud, &all) : print_text(cloud, &all);
    voxen_cloud_destroy(cloud);
    return status;
}
