#include "dataset.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "progress.h"
#include "random.h"
#include "site.h"

/* About 1.2 GB of KITTI scans. Clouds beyond it are read again whenever they are needed. */
#define MAX_KEPT_POINTS (INT64_C(1) << 25)

bool sample_classify(sample *item, const reading *how, const voxen_model_info *model,
                     voxen_error *error)
{
    const voxen_field *labels;
    if (labels_find(item->cloud, &labels, how, model, error) != VOXEN_OK)
        return false;
    int64_t points = voxen_cloud_points(item->cloud);
    item->classes = cli_array(points, sizeof *item->classes);
    if (!item->classes)
        return cli_note_error(error, "out of memory");
    double previous = NAN;
    int32_t class = 0;
    for (int64_t i = 0; i < points; i++) {
        const double code = voxen_field_get(labels, i);
        const double *position = voxen_cloud_positions(item->cloud) + i * AXES;
        class = code == previous ? class : labels_class_of(code, model);
        previous = code;
        item->classes[i] = isfinite(position[0] + position[1] + position[2]) ? class : NOT_FINITE;
    }
    for (int32_t channel = 0; channel < model->feature_count; channel++) {
        const voxen_field *field;
        if (model->features[channel].source != VOXEN_FEATURE_FIELD)
            continue;
        if (voxen_cloud_find_field(item->cloud, &field, model->features[channel].field, error) !=
            VOXEN_OK)
            return false;
        for (int64_t i = 0; i < points; i++)
            if (!isfinite(voxen_field_get(field, i)))
                item->classes[i] = NOT_FINITE;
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
    const char *path = set->files.paths[index];
    if (set->kept && set->kept[index].cloud)
        return &set->kept[index];
    if (!labels_read_cloud(&scratch->cloud, path, &set->how, error))
        return NULL;
    if (sample_classify(scratch, &set->how, set->model, error))
        return scratch;
    cli_set_error(error, "%s: %s", path, error->message);
    return NULL;
}

cli_status dataset_add(dataset *set, const char *name, voxen_cloud *cloud)
{
    sample *kept = realloc(set->kept, (size_t)(set->files.count + 1) * sizeof *kept);
    if (!kept) {
        voxen_cloud_destroy(cloud);
        return cli_no_memory();
    }
    set->kept = kept;
    sample *item = &kept[set->files.count];
    *item = (sample){cloud, NULL};
    CLI_TRY(listing_add(&set->files, name));
    voxen_error error;
    return sample_classify(item, &set->how, set->model, &error)
               ? CLI_OK
               : cli_fail("%s: %s", name, error.message);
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

static cli_status count_classes(dataset *set, const char *path, const sample *item,
                                const voxen_matrix *features, dataset_use use)
{
    for (int64_t i = 0; i < features->rows; i++) {
        const int32_t class = item->classes[i];
        const bool is_finite = !isnan(((float *)features->data)[i * features->cols]);
        const voxen_field *labels;
        voxen_error error;
        if (use.is_training && class == UNKNOWN_CLASS &&
            labels_find(item->cloud, &labels, &set->how, set->model, &error) == VOXEN_OK)
            return cli_fail("%s: point %" PRId64
                            " has the label %g, which is the code of no class; "
                            "--ignore leaves codes out",
                            path, i, voxen_field_get(labels, i));
        if (class >= 0 && is_finite)
            set->class_points[class]++;
    }
    set->points += features->rows;
    return CLI_OK;
}

static cli_status take_stock(dataset *set, int64_t index, const sample *item,
                             const voxen_matrix *features, dataset_use use)
{
    const char *path = set->files.paths[index];
    const int64_t points = features->rows;
    voxen_error error;
    if (voxen_cloud_preprocess(item->cloud, NULL, features, set->model, 0, &error) != VOXEN_OK)
        return cli_fail("%s: %s", path, error.message);
    add_to_fingerprint(set, voxen_cloud_positions(item->cloud), points * AXES * 2);
    add_to_fingerprint(set, features->data, points * features->cols);
    add_to_fingerprint(set, item->classes, points);
    CLI_TRY(count_classes(set, path, item, features, use));
    return set->sites ? site_create(&set->sites[index], item, features, use.crop_width,
                                    set->points > MAX_KEPT_POINTS ? use.spill : NULL)
                      : CLI_OK;
}

static cli_status load_file(dataset *set, int64_t index, dataset_use use)
{
    sample scratch = {0};
    voxen_error error;
    const sample *item = dataset_get(set, index, &scratch, &error);
    const int64_t points = item ? voxen_cloud_points(item->cloud) : 0;
    const int64_t channels = set->model->feature_count;
    const voxen_matrix features =
        voxen_host_matrix(cli_array(points * channels, sizeof(float)), points, channels, VOXEN_F32);
    cli_status status = !item            ? cli_fail("%s", error.message)
                        : !features.data ? cli_no_memory()
                                         : take_stock(set, index, item, &features, use);
    free(features.data);
    if (status == CLI_OK && item == &scratch && !set->sites && set->points <= MAX_KEPT_POINTS)
        set->kept[index] = scratch;
    else
        sample_free(&scratch);
    return status;
}

cli_status dataset_load(dataset *set, dataset_use use)
{
    const int64_t count = set->files.count;
    set->class_points = cli_array(set->model->class_count, sizeof *set->class_points);
    set->kept = set->kept ? set->kept : cli_array(count, sizeof *set->kept);
    set->sites = use.crop_width > 0 ? cli_array(count, sizeof(site *)) : NULL;
    if (!set->class_points || !set->kept || (use.crop_width > 0 && !set->sites))
        return cli_no_memory();
    progress bar = progress_start("Reading", 0, count);
    for (int64_t i = 0; i < count; i++) {
        CLI_TRY(load_file(set, i, use));
        progress_update(&bar, i + 1, "");
    }
    for (int32_t i = 0; i < set->model->class_count; i++)
        if (set->class_points[i])
            return CLI_OK;
    return cli_fail("%s%s: no point has the label of a class", set->files.paths[0],
                    count > 1 ? " and the clouds with it" : "");
}

void dataset_free(dataset *set)
{
    for (int64_t i = 0; i < set->files.count; i++) {
        if (set->kept)
            sample_free(&set->kept[i]);
        if (set->sites)
            site_destroy(set->sites[i]);
    }
    listing_free(&set->files);
    free(set->kept);
    free(set->sites);
    free(set->class_points);
    *set = (dataset){0};
}
