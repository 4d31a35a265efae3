#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "data/profile.h"
#include "info.h"

enum { FIRST_CODE = INT16_MIN, LAST_CODE = UINT16_MAX };
static const char *const statistic_names[STATISTICS] = {"min", "max", "mean"};

static void include(cloud_facts *facts, const double low[AXES], const double high[AXES])
{
    for (int axis = 0; axis < AXES; axis++) {
        if (!facts->finite || low[axis] < facts->bounds[MIN][axis])
            facts->bounds[MIN][axis] = low[axis];
        if (!facts->finite || high[axis] > facts->bounds[MAX][axis])
            facts->bounds[MAX][axis] = high[axis];
    }
}

static void measure(cloud_facts *facts, const sample *item)
{
    facts->clouds = 1;
    facts->points = voxen_cloud_points(item->cloud);
    facts->withheld = item->verdict_counts[VOXEN_POINT_WITHHELD];
    facts->noise = item->verdict_counts[VOXEN_POINT_NOISE];
    for (int64_t i = 0; i < facts->points; i++) {
        const double *point = voxen_cloud_positions(item->cloud) + i * AXES;
        if (!isfinite(point[0]) || !isfinite(point[1]) || !isfinite(point[2]))
            continue;
        include(facts, point, point);
        for (int axis = 0; axis < AXES; axis++)
            facts->sums[axis] += point[axis];
        facts->finite++;
    }
    const double unit = item->source.horizontal_unit > 0 ? item->source.horizontal_unit : 1;
    const double density = item->source.is_unprojected ? 0 : profile_density(item) / (unit * unit);
    facts->dense_points = density > 0 ? (double)item->verdict_counts[VOXEN_POINT_USED] : 0;
    facts->area = density > 0 ? facts->dense_points / density : 0;
}

/* Points per code, in ascending order. Null if the field holds no class codes. */
static json_t *count_labels(const voxen_field *field, int64_t points)
{
    int first = LAST_CODE, last = FIRST_CODE;
    for (int64_t i = 0; i < points; i++) {
        const double code = voxen_field_get(field, i);
        if (isnan(code))
            continue;
        if (code < FIRST_CODE || code > LAST_CODE || code != floor(code))
            return json_null();
        first = (int)fmin(first, code), last = (int)fmax(last, code);
    }
    int64_t *counts = cli_array(last - first + 1, sizeof *counts);
    json_t *labels = counts ? json_object() : NULL;
    for (int64_t i = 0; counts && i < points; i++)
        if (!isnan(voxen_field_get(field, i)))
            counts[(int)voxen_field_get(field, i) - first]++;
    for (int code = first; counts && code <= last; code++) {
        char key[sizeof "-2147483648"];
        if (counts[code - first] && snprintf(key, sizeof key, "%d", code))
            json_object_set_new(labels, key, json_integer(counts[code - first]));
    }
    free(counts);
    return labels;
}

static json_t *unit_to_json(double unit, bool is_unprojected)
{
    return is_unprojected ? json_string("degrees")
           : unit > 0     ? json_string(unit_text(unit))
                          : json_null();
}

static cli_status describe(cloud_facts *facts, const sample *item, const reading *how,
                           const char *path)
{
    const voxen_field *labels;
    const voxen_status found = labels_find(item->cloud, &labels, how, NULL, &facts->no_labels);
    if (how->label_field && !labels)
        return cli_fail("%s: %s", path, facts->no_labels.message);
    if (found == VOXEN_ERR_NOT_FOUND)
        cli_set_error(&facts->no_labels, "none found");
    if (item->source.is_unprojected)
        cli_warn("%s is in longitude and latitude, or geocentric; project it before labelling it",
                 path);
    else if (profile_suggests_degrees(item))
        cli_warn("%s: " LOOKS_LIKE_DEGREES, path);
    if (item->source.epsg_code)
        cli_warn("%s names its system, EPSG:%d, but not its unit; give that with --units", path,
                 item->source.epsg_code);
    const voxen_cloud_source *source = voxen_cloud_get_source(item->cloud);
    json_t *fields = json_array();
    for (int32_t i = 0; i < source->column_count; i++)
        json_array_append_new(fields, cli_json_text(source->columns[i]));
    facts->described = json_pack(
        "{so so so so so so}", "format", cli_json_text(source->description), "fields", fields,
        "label_field", labels ? cli_json_text(labels->name) : json_null(), "labels",
        labels ? count_labels(labels, voxen_cloud_points(item->cloud)) : json_null(), "units",
        unit_to_json(source->horizontal_unit, source->is_unprojected), "vertical_units",
        unit_to_json(source->vertical_unit, false));
    measure(facts, item);
    return facts->described ? CLI_OK : cli_no_memory();
}

cli_status cloud_facts_read(cloud_facts *facts, const char *path, const reading *how)
{
    voxen_cloud *cloud;
    voxen_error error;
    if (!reading_open(&cloud, path, how, &error))
        return cli_fail("%s", error.message);
    sample item = {0};
    const cli_status status = sample_screen(&item, cloud, NULL, &error)
                                  ? describe(facts, &item, how, path)
                                  : cli_fail("%s: %s", path, error.message);
    sample_free(&item);
    return status;
}

static void keep_shared(json_t *names, const json_t *others)
{
    for (size_t i = json_array_size(names); i-- > 0;) {
        bool is_shared = false;
        for (size_t j = 0; j < json_array_size(others); j++)
            is_shared |= json_equal(json_array_get(names, i), json_array_get(others, j));
        if (!is_shared)
            json_array_remove(names, i);
    }
}

static void merge(json_t *all, json_t *one)
{
    const char *key, *code;
    json_t *value, *count;
    json_object_foreach (one, key, value) {
        json_t *sum = json_object_get(all, key);
        if (strcmp(key, "fields") == 0) {
            keep_shared(sum, value);
        } else if (strcmp(key, "labels") != 0) {
            if (!json_equal(sum, value))
                json_object_set_new(all, key, json_string("mixed"));
        } else if (!json_is_object(sum)) {
            json_object_set_new(all, key, json_deep_copy(value));
        } else {
            json_object_foreach (value, code, count)
                json_object_set_new(sum, code,
                                    json_integer(json_integer_value(count) +
                                                 json_integer_value(json_object_get(sum, code))));
        }
    }
}

void cloud_facts_add(cloud_facts *all, const cloud_facts *one)
{
    if (one->finite)
        include(all, one->bounds[MIN], one->bounds[MAX]);
    for (int axis = 0; axis < AXES; axis++)
        all->sums[axis] += one->sums[axis];
    all->clouds += one->clouds, all->points += one->points, all->finite += one->finite;
    all->withheld += one->withheld, all->noise += one->noise;
    all->area += one->area, all->dense_points += one->dense_points;
    all->no_labels = one->no_labels;
    if (all->described)
        merge(all->described, one->described);
    else
        all->described = json_deep_copy(one->described);
}

void cloud_facts_free(cloud_facts *facts)
{
    json_decref(facts->described);
}

double cloud_facts_density(const cloud_facts *facts)
{
    return facts->area > 0 ? facts->dense_points / facts->area : 0;
}

static double statistic(const cloud_facts *facts, int which, int axis)
{
    return which == MEAN ? (double)(facts->sums[axis] / facts->finite) : facts->bounds[which][axis];
}

json_t *cloud_facts_to_json(const cloud_facts *facts)
{
    const double density = cloud_facts_density(facts);
    json_t *result = json_pack("{sI sI sI sI so}", "points", (json_int_t)facts->points,
                               "finite_points", (json_int_t)facts->finite, "withheld",
                               (json_int_t)facts->withheld, "noise", (json_int_t)facts->noise,
                               "density", isnormal(density) ? json_real(density) : json_null());
    for (int i = 0; i < STATISTICS; i++)
        json_object_set_new(result, statistic_names[i],
                            facts->finite
                                ? json_pack("[fff]", statistic(facts, i, 0), statistic(facts, i, 1),
                                            statistic(facts, i, 2))
                                : json_null());
    json_object_update(result, facts->described);
    return result;
}

static const char *text_at(const cloud_facts *facts, const char *key, const char *absent)
{
    const char *text = json_string_value(json_object_get(facts->described, key));
    return text ? text : absent;
}

void cloud_facts_print(const cloud_facts *facts)
{
    cli_print(stdout, "format  %s\n", text_at(facts, "format", ""));
    printf("points  %" PRId64 " (%" PRId64 " finite", facts->points, facts->finite);
    if (facts->withheld || facts->noise)
        printf(", %" PRId64 " withheld, %" PRId64 " noise", facts->withheld, facts->noise);
    fputs(")\nfields ", stdout);
    size_t index;
    json_t *value;
    json_array_foreach (json_object_get(facts->described, "fields"), index, value)
        cli_print(stdout, "%s %s", index ? "," : "", json_string_value(value));
    putchar('\n');
    cli_print(stdout, "labels  %s", text_at(facts, "label_field", facts->no_labels.message));
    const char *code, *mark = ":";
    json_object_foreach (json_object_get(facts->described, "labels"), code, value) {
        printf("%s %s (%lld)", mark, code, json_integer_value(value));
        mark = ",";
    }
    const char *units = text_at(facts, "units", "not declared"),
               *up = text_at(facts, "vertical_units", units);
    printf("\nunits   %s%s%s\n", units, strcmp(units, up) != 0 ? "; z: " : "",
           strcmp(units, up) != 0 ? up : "");
    if (cloud_facts_density(facts) > 0)
        printf("density %.3g points per square %s\n", cloud_facts_density(facts),
               text_at(facts, "units", NULL) ? "metre" : "unit");
    for (int i = 0; facts->finite && i < STATISTICS; i++)
        printf("%-7s %14.4f %14.4f %14.4f\n", statistic_names[i], statistic(facts, i, 0),
               statistic(facts, i, 1), statistic(facts, i, 2));
}
