#include "sample.h"

#include <math.h>
#include <stdlib.h>

#include "profile.h"

bool sample_screen(sample *item, voxen_cloud *cloud, const voxen_model_info *model,
                   voxen_error *error)
{
    item->original = item->cloud = cloud;
    if (voxen_cloud_get_source(cloud))
        item->source = *voxen_cloud_get_source(cloud);
    item->source.description = NULL, item->source.columns = NULL, item->source.column_count = 0;
    const int64_t points = voxen_cloud_points(cloud);
    item->verdicts = cli_array(points, sizeof *item->verdicts);
    if (!item->verdicts)
        return cli_note_error(error, "out of memory");
    if (voxen_cloud_screen(cloud, item->verdicts, model, error) != VOXEN_OK)
        return false;
    for (int64_t i = 0; i < points; i++)
        item->verdict_counts[item->verdicts[i]]++;
    if (model && profile_suggests_degrees(item))
        return cli_note_error(error, LOOKS_LIKE_DEGREES);
    return true;
}

bool sample_prepare(sample *item, voxen_cloud *cloud, const reading *how,
                    const voxen_model_info *model, voxen_error *error)
{
    double factors[AXES];
    if (!sample_screen(item, cloud, model, error) ||
        voxen_cloud_unit_factors(cloud, factors, model, error) != VOXEN_OK)
        return false;
    for (int32_t i = 0; i < model->feature_count; i++) {
        const voxen_field *field;
        if (model->features[i].source == VOXEN_FEATURE_FIELD &&
            voxen_cloud_find_field(cloud, &field, model->features[i].field, error) != VOXEN_OK)
            return false;
    }
    const bool suits = factors[0] == 1 && factors[2] == 1 && how->rescale.count == 0;
    return suits || sample_adapt(item, how, model, error);
}

bool sample_classify(sample *item, const voxen_cloud *labelled, const reading *how,
                     const voxen_model_info *model, voxen_error *error)
{
    const voxen_field *labels;
    if (labels_find(labelled, &labels, how, model, error) != VOXEN_OK)
        return false;
    const int64_t points = voxen_cloud_points(item->cloud);
    item->classes = cli_array(points, sizeof *item->classes);
    if (!item->classes)
        return cli_note_error(error, "out of memory");
    double previous = NAN;
    int32_t class = 0;
    for (int64_t i = 0; i < points; i++) {
        const double code = voxen_field_get(labels, i);
        if (code != previous)
            class = voxen_field_has_data(labels, i) ? labels_class_of(code, model) : IGNORED_CLASS;
        previous = code;
        item->classes[i] = item->verdicts[i] == VOXEN_POINT_USED ? class : LEFT_OUT;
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
                item->classes[i] = LEFT_OUT;
    }
    item->unknown_point = -1;
    for (int64_t i = 0; i < points && item->unknown_point < 0; i++)
        if (item->classes[i] == UNKNOWN_CLASS)
            item->unknown_point = i, item->unknown_code = voxen_field_get(labels, i);
    return true;
}

void sample_slim(sample *item)
{
    if (item->original != item->cloud)
        voxen_cloud_destroy(item->original);
    item->original = item->cloud;
}

void sample_free(sample *item)
{
    sample_slim(item);
    voxen_cloud_destroy(item->cloud);
    free(item->verdicts);
    free(item->classes);
    *item = (sample){0};
}
