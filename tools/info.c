/* voxen info */
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "commands.h"
#include "pipeline/dataset.h"

enum { FIRST_CODE = INT16_MIN, LAST_CODE = UINT16_MAX };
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

/* Other encodings than UTF-8 are not guessed at. */
static json_t *string_of(const char *text)
{
    json_t *string = json_string(text);
    char *plain = string ? NULL : strdup(text);
    for (char *letter = plain; letter && *letter; letter++)
        *letter = (char)((unsigned char)*letter > SCHAR_MAX ? '?' : *letter);
    string = string ? string : json_string(plain);
    free(plain);
    return string;
}

/* Points per code, in ascending order. Null if the field holds no class codes. */
static json_t *count_labels(const voxen_field *field, int64_t points)
{
    int64_t *counts = cli_array(LAST_CODE - FIRST_CODE + 1, sizeof *counts);
    bool are_codes = counts != NULL;
    for (int64_t i = 0; are_codes && i < points; i++) {
        const double code = voxen_field_get(field, i);
        if (code >= FIRST_CODE && code <= LAST_CODE && code == floor(code))
            counts[(int)code - FIRST_CODE]++;
        else
            are_codes = isnan(code);
    }
    json_t *labels = are_codes ? json_object() : json_null();
    for (int code = FIRST_CODE; are_codes && code <= LAST_CODE; code++) {
        char key[sizeof "-32768"];
        snprintf(key, sizeof key, "%d", code);
        if (counts[code - FIRST_CODE])
            json_object_set_new(labels, key, json_integer(counts[code - FIRST_CODE]));
    }
    free(counts);
    return labels;
}

static cli_status print_text(const voxen_cloud *cloud, const extent *all, const voxen_field *labels,
                             const char *complaint)
{
    const voxen_cloud_source *source = voxen_cloud_get_source(cloud);
    printf("format  %s\npoints  %" PRId64 " (%" PRId64 " finite)\nfields ", source->description,
           voxen_cloud_points(cloud), all->finite);
    for (int32_t i = 0; i < source->column_count; i++)
        printf("%s %s", i ? "," : "", source->columns[i]);
    printf("\nlabels  %s", labels ? labels->name : complaint);
    json_t *counts = labels ? count_labels(labels, voxen_cloud_points(cloud)) : NULL, *count;
    const char *code, *mark = ":";
    json_object_foreach (counts, code, count) {
        printf("%s %s (%lld)", mark, code, json_integer_value(count));
        mark = ",";
    }
    json_decref(counts);
    putchar('\n');
    for (int i = 0; all->finite && i < STATISTICS; i++)
        printf("%-7s %14.4f %14.4f %14.4f\n", statistic_names[i], all->values[i][0],
               all->values[i][1], all->values[i][2]);
    return CLI_OK;
}

static cli_status print_json(const voxen_cloud *cloud, const extent *all, const voxen_field *labels)
{
    const voxen_cloud_source *source = voxen_cloud_get_source(cloud);
    json_t *fields = json_array(), *triples[STATISTICS];
    for (int32_t i = 0; i < source->column_count; i++)
        json_array_append_new(fields, string_of(source->columns[i]));
    for (int i = 0; i < STATISTICS; i++) {
        const double *values = all->values[i];
        triples[i] =
            all->finite ? json_pack("[fff]", values[0], values[1], values[2]) : json_null();
    }
    return cli_print_json(
        json_pack("{ss sI sI so so so so so so}", "format", source->description, "points",
                  (json_int_t)voxen_cloud_points(cloud), "finite_points", (json_int_t)all->finite,
                  "min", triples[MIN], "max", triples[MAX], "mean", triples[MEAN], "fields", fields,
                  "label_field", labels ? string_of(labels->name) : json_null(), "labels",
                  labels ? count_labels(labels, voxen_cloud_points(cloud)) : json_null()));
}

cli_status command_info(int argc, char **argv)
{
    const char *path = NULL;
    reading how = {0};
    bool json;
    const cli_option options[] = {
        {"FILE", NULL, "a cloud", .text = &path},
        READING_OPTIONS(&how),
    };
    cli_syntax syntax = {
        "Shows how a cloud is understood: its format, fields and labels, and the bounds\n"
        "and mean of its finite points. The formats are PLY, PCD, LAS, LAZ, NPY, KITTI\n"
        "(.bin), nuScenes (.pcd.bin) and text (.xyz, .csv, .tsv, .txt, .asc, .pts).",
        options, COUNT_OF(options), &json, NULL};
    CLI_TRY(cli_parse(&syntax, argc, argv));

    voxen_cloud *cloud;
    voxen_error error;
    if (!labels_read_cloud(&cloud, path, &how, &error))
        return cli_fail("%s", error.message);
    const voxen_field *labels;
    const voxen_status found = labels_find(cloud, &labels, &how, NULL, &error);
    const extent all = measure(cloud);
    cli_status status =
        how.label_field && !labels ? cli_fail("%s: %s", path, error.message)
        : json                     ? print_json(cloud, &all, labels)
                                   : print_text(cloud, &all, labels,
                            found == VOXEN_ERR_NOT_FOUND ? "none found" : error.message);
    voxen_cloud_destroy(cloud);
    return status;
}
