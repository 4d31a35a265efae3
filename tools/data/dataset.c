#include "dataset.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "profile.h"
#include "progress.h"
#include "random.h"
#include "training/site.h"

/* About 1.2 GB of KITTI scans. Clouds beyond it are read again whenever they are needed. */
#define MAX_KEPT_POINTS (INT64_C(1) << 25)

static bool prepare(const dataset *set, sample *item, voxen_cloud *cloud, const char *name,
                    voxen_error *error)
{
    if (!sample_prepare(item, cloud, &set->how, set->model, error) ||
        !sample_classify(item, cloud, &set->how, set->model, error))
        return cli_note_error(error, "%s: %s", name, error->message);
    sample_slim(item);
    return true;
}

const sample *dataset_get(const dataset *set, int64_t index, sample *scratch, voxen_error *error)
{
    const char *path = set->files.paths[index];
    voxen_cloud *cloud;
    if (set->kept && set->kept[index].cloud)
        return &set->kept[index];
    return reading_open(&cloud, path, &set->how, error) && prepare(set, scratch, cloud, path, error)
               ? scratch
               : NULL;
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
    *item = (sample){cloud, .cloud = cloud};
    CLI_TRY(listing_add(&set->files, name));
    voxen_error error;
    return prepare(set, item, cloud, name, &error) ? CLI_OK : cli_fail("%s", error.message);
}

static void add_to_fingerprint(dataset *set, const void *words, int64_t count)
{
    set->fingerprint = random_digest(set->fingerprint, words, count);
}

/* Gives NaN features to the points that are left out. */
static void count_classes(dataset *set, const sample *item, const voxen_matrix *features)
{
    for (int64_t i = 0; i < features->rows; i++) {
        float *own = (float *)features->data + i * features->cols;
        for (int64_t j = 0; item->classes[i] == LEFT_OUT && j < features->cols; j++)
            own[j] = NAN;
        if (item->classes[i] >= 0 && !isnan(own[0]))
            set->class_points[item->classes[i]]++;
    }
    for (int i = 0; i < VERDICTS; i++)
        set->verdict_counts[i] += item->verdict_counts[i];
    set->points +=
        item->verdict_counts[VOXEN_POINT_USED] + item->verdict_counts[VOXEN_POINT_NO_POSITION];
}

/* Scans are used where they lie, and other clouds are moved to the origin for scoring. */
static cli_status check_extent(const dataset *set, const sample *item, const char *path,
                               bool stays_in_place)
{
    voxen_range bounds[AXES];
    profile_bounds(bounds, item);
    for (int axis = 0; axis < AXES; axis++) {
        const voxen_range own = bounds[axis];
        const double reach = stays_in_place ? 2 * fmax(own.high, -own.low) : own.high - own.low;
        if (reach / set->model->voxel_size > INT32_MAX - (1 << 21))
            return cli_fail("%s: %c runs from %g to %g, which is out of the voxel grid's range",
                            path, 'x' + axis, own.low, own.high);
    }
    return CLI_OK;
}

static voxen_range *profile_of(const dataset *set, int64_t index)
{
    return set->profiles + index * (set->model->feature_count + 1);
}

static cli_status take_stock(dataset *set, int64_t index, const sample *item,
                             const voxen_matrix *features, dataset_use use)
{
    const char *path = set->files.paths[index];
    const int64_t points = features->rows;
    if (use.is_training && item->unknown_point >= 0)
        return cli_fail("%s: point %" PRId64 " has the label %g, which is the code of no class; "
                        "--ignore leaves codes out",
                        path, item->unknown_point, item->unknown_code);
    if (!set->sites)
        CLI_TRY(check_extent(set, item, path, use.is_training));
    voxen_error error;
    if (voxen_cloud_preprocess(item->cloud, NULL, features, set->model, 0, &error) != VOXEN_OK)
        return cli_fail("%s: %s", path, error.message);
    warn_of_points(item, set->model, path);
    profile_measure(profile_of(set, index), item, set->model);
    add_to_fingerprint(set, voxen_cloud_positions(item->cloud), points * AXES * 2);
    add_to_fingerprint(set, features->data, points * features->cols);
    add_to_fingerprint(set, item->classes, points);
    count_classes(set, item, features);
    if (!set->sites)
        return CLI_OK;
    set->memory.spill = set->points > MAX_KEPT_POINTS ? use.spill : NULL;
    CLI_TRY(site_create(&set->sites[index], item, features, use.crop_width, &set->memory));
    set->site_ends[index] = (index ? set->site_ends[index - 1] : 0) + set->sites[index]->points;
    return CLI_OK;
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
    set->site_ends = cli_array(count, sizeof *set->site_ends);
    set->profiles = cli_array(count * (set->model->feature_count + 1), sizeof *set->profiles);
    if (!set->class_points || !set->kept || !set->site_ends || !set->profiles ||
        (use.crop_width > 0 && !set->sites))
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

void dataset_compare(const dataset *set)
{
    for (int64_t i = 0; i < set->files.count; i++)
        warn_of_profile(profile_of(set, i), set->model, set->files.paths[i]);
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
    free(set->site_ends);
    store_free(&set->memory);
    free(set->profiles);
    free(set->class_points);
    *set = (dataset){0};
}
