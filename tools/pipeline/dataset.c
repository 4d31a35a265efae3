#include "dataset.h"

#include <errno.h>
#include <fts.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "progress.h"
#include "random.h"

/* About 1.2 GB of KITTI scans. Clouds beyond it are read again whenever they are needed. */
#define MAX_KEPT_POINTS (INT64_C(1) << 25)

enum { UNKNOWN_CLASS = -2 };

static int32_t class_of(double code, const voxen_model_info *model)
{
    for (int32_t i = 0; i < model->class_count; i++)
        for (int32_t j = 0; j < model->classes[i].code_count; j++)
            if (code == model->classes[i].codes[j])
                return i;
    for (int32_t i = 0; i < model->ignored_count; i++)
        if (code == model->ignored_codes[i])
            return IGNORED_CLASS;
    return UNKNOWN_CLASS;
}

bool sample_classify(sample *item, const voxen_model_info *model, voxen_error *error)
{
    const voxen_field *labels = voxen_cloud_find_field(item->cloud, LABEL_FIELD);
    if (!labels)
        return cli_note_error(error, "has no labels: a PLY file needs the property '" LABEL_FIELD
                                     "', and NAME.bin needs ../labels/NAME.label or NAME.label");
    int64_t points = voxen_cloud_points(item->cloud);
    item->classes = cli_array(points, sizeof *item->classes);
    if (!item->classes)
        return cli_note_error(error, "out of memory");
    double previous = 0;
    for (int64_t i = 0; i < points; i++) {
        double code = voxen_field_get(labels, i);
        item->classes[i] = i > 0 && code == previous ? item->classes[i - 1] : class_of(code, model);
        previous = code;
        if (item->classes[i] == UNKNOWN_CLASS)
            return cli_note_error(
                error, "point %" PRId64 " has the label %g, which is the code of no class", i,
                code);
    }
    return true;
}

void sample_free(sample *item)
{
    voxen_cloud_destroy(item->cloud);
    free(item->classes);
    *item = (sample){0};
}

const sample *dataset_get(const dataset *set, int64_t index, sample *scratch, voxen_error *error)
{
    const dataset_entry *entry = &set->entries[index];
    if (entry->kept.cloud)
        return &entry->kept;
    voxen_cloud_options options = {.struct_size = sizeof options, .label_file = true};
    if (voxen_cloud_read(&scratch->cloud, entry->path, &options, error) != VOXEN_OK)
        return NULL;
    if (sample_classify(scratch, set->model, error))
        return scratch;
    cli_set_error(error, "%s: %s", entry->path, error->message);
    return NULL;
}

static cli_status add_entry(dataset *set, const char *path)
{
    dataset_entry *entries = realloc(set->entries, (size_t)(set->count + 1) * sizeof *entries);
    if (!entries)
        return cli_no_memory();
    set->entries = entries;
    entries[set->count] = (dataset_entry){.path = strdup(path)};
    return entries[set->count++].path ? CLI_OK : cli_no_memory();
}

cli_status dataset_add(dataset *set, const char *name, voxen_cloud *cloud)
{
    if (add_entry(set, name) != CLI_OK) {
        voxen_cloud_destroy(cloud);
        return CLI_FAILED;
    }
    sample *item = &set->entries[set->count - 1].kept;
    item->cloud = cloud;
    voxen_error error;
    return sample_classify(item, set->model, &error) ? CLI_OK
                                                     : cli_fail("%s: %s", name, error.message);
}

static int by_name(const FTSENT **a, const FTSENT **b)
{
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

static cli_status visit(dataset *set, FTS *walk, FTSENT *found)
{
    bool named = found->fts_level == FTS_ROOTLEVEL;
    if (!named && found->fts_name[0] == '.') {
        fts_set(walk, found, FTS_SKIP);
        return CLI_OK;
    }
    switch (found->fts_info) {
    case FTS_DNR:
    case FTS_ERR:
    case FTS_NS:
        return cli_fail("%s: cannot open: %s", found->fts_path, strerror(found->fts_errno));
    case FTS_D:
    case FTS_DC:
    case FTS_DP:
        return CLI_OK;
    default:
        return named || voxen_cloud_can_read(found->fts_name) ? add_entry(set, found->fts_path)
                                                              : CLI_OK;
    }
}

cli_status dataset_find(dataset *set, const char *path)
{
    char *roots[] = {(char *)path, NULL};
    FTS *walk = fts_open(roots, FTS_LOGICAL, by_name);
    if (!walk)
        return cli_fail("%s: cannot open: %s", path, strerror(errno));
    cli_status status = CLI_OK;
    for (FTSENT *found; status == CLI_OK && (found = fts_read(walk));)
        status = visit(set, walk, found);
    fts_close(walk);
    if (status == CLI_OK && set->count == 0)
        return cli_fail("%s: the folder holds no .bin or .ply clouds", path);
    return status;
}

static void add_to_fingerprint(dataset *set, const void *words, int64_t count)
{
    uint64_t sum = 0;
    for (int64_t i = 0; i < count; i++) {
        uint32_t word;
        memcpy(&word, (const uint32_t *)words + i, sizeof word);
        sum += random_scramble((uint64_t)i << 32 | word);
    }
    set->fingerprint = random_scramble(set->fingerprint + sum);
}

static cli_status take_stock(dataset *set, const char *path, const sample *item)
{
    int64_t points = voxen_cloud_points(item->cloud);
    int64_t channels = set->model->feature_count;
    voxen_matrix coordinates =
        voxen_host_matrix(cli_array(points * COORDINATE_COLUMNS, sizeof(int32_t)), points,
                          COORDINATE_COLUMNS, VOXEN_I32);
    voxen_matrix features =
        voxen_host_matrix(cli_array(points * channels, sizeof(float)), points, channels, VOXEN_F32);
    voxen_error error;
    cli_status status = CLI_OK;
    if (!coordinates.data || !features.data) {
        status = cli_no_memory();
    } else if (voxen_cloud_preprocess(item->cloud, &coordinates, &features, set->model, 0,
                                      &error) != VOXEN_OK) {
        status = cli_fail("%s: %s", path, error.message);
    } else {
        add_to_fingerprint(set, coordinates.data, points * COORDINATE_COLUMNS);
        add_to_fingerprint(set, features.data, points * channels);
        add_to_fingerprint(set, item->classes, points);
        set->points += points;
        for (int64_t i = 0; i < points; i++)
            if (item->classes[i] != IGNORED_CLASS)
                set->class_points[item->classes[i]]++;
    }
    free(coordinates.data);
    free(features.data);
    return status;
}

cli_status dataset_load(dataset *set)
{
    set->class_points = cli_array(set->model->class_count, sizeof *set->class_points);
    if (!set->class_points)
        return cli_no_memory();
    progress bar = progress_start("Reading", 0, set->count);
    for (int64_t i = 0; i < set->count; i++) {
        sample scratch = {0};
        voxen_error error;
        const sample *item = dataset_get(set, i, &scratch, &error);
        cli_status status =
            item ? take_stock(set, set->entries[i].path, item) : cli_fail("%s", error.message);
        if (status == CLI_OK && item == &scratch && set->points <= MAX_KEPT_POINTS)
            set->entries[i].kept = scratch;
        else
            sample_free(&scratch);
        CLI_TRY(status);
        progress_update(&bar, i + 1, "");
    }
    for (int32_t i = 0; i < set->model->class_count; i++)
        if (set->class_points[i])
            return CLI_OK;
    return cli_fail("%s%s: no point has the label of a class", set->entries[0].path,
                    set->count > 1 ? " and the clouds with it" : "");
}

void dataset_free(dataset *set)
{
    for (int64_t i = 0; i < set->count; i++) {
        free(set->entries[i].path);
        sample_free(&set->entries[i].kept);
    }
    free(set->entries);
    free(set->class_points);
    *set = (dataset){0};
}
