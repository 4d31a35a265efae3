/* A copy of a cloud in a model's unit and on its scales. */
#include <float.h>
#include <math.h>

#include "profile.h"

field_map sample_map_field(const sample *item, const voxen_field *field, const reading *how)
{
    for (int64_t i = how->rescale.count - 1; i >= 0; i--) {
        const rescaling *rule = &how->rescalings[i];
        const voxen_field *named;
        if (voxen_cloud_find_field(item->original, &named, rule->field, NULL) != VOXEN_OK ||
            named != field)
            continue;
        if (rule->factor != 0)
            return (field_map){rule->factor, 0};
        const voxen_range own = profile_range(item, field);
        const double gain = (rule->target.high - rule->target.low) / (own.high - own.low);
        if (isfinite(gain) && gain > 0)
            return (field_map){gain, rule->target.low - gain * own.low};
    }
    return (field_map){1, 0};
}

static bool fits_f32(voxen_field_type type)
{
    return type <= VOXEN_FIELD_U16 || type == VOXEN_FIELD_F32;
}

static bool copy_field(sample *item, const char *name, const reading *how, voxen_error *error)
{
    const voxen_field *from, *to;
    if (voxen_cloud_find_field(item->original, &from, name, error) != VOXEN_OK)
        return false;
    const voxen_status added = voxen_cloud_add_field(
        item->cloud, &to, name, fits_f32(from->type) ? VOXEN_FIELD_F32 : VOXEN_FIELD_F64, error);
    if (added != VOXEN_OK)
        return added == VOXEN_ERR_ARGUMENT; /* Two features have the same field. */
    const field_map map = sample_map_field(item, from, how);
    for (int64_t i = 0; i < voxen_cloud_points(item->cloud); i++) {
        const double value = voxen_field_get(from, i);
        const bool is_marked = isfinite(value) && !voxen_field_has_data(from, i);
        if (is_marked || !voxen_field_set(to, i, value * map.gain + map.shift))
            voxen_field_set(to, i, -FLT_MAX); /* A mark for missing data that needs no declaring. */
    }
    return true;
}

bool sample_adapt(sample *item, const reading *how, const voxen_model_info *model,
                  voxen_error *error)
{
    if (item->cloud != item->original)
        return true;
    const int64_t points = voxen_cloud_points(item->original);
    double factors[AXES];
    voxen_cloud *copy;
    if (voxen_cloud_unit_factors(item->original, factors, model, error) != VOXEN_OK ||
        voxen_cloud_create(&copy, points, error) != VOXEN_OK)
        return false;
    item->cloud = copy;
    const double *from = voxen_cloud_positions(item->original);
    double *to = voxen_cloud_positions(copy);
    for (int64_t i = 0; i < points; i++) {
        /* Whether a point is an outlier is judged again, and then perhaps with its neighbours. */
        const bool stays =
            item->verdicts[i] == VOXEN_POINT_USED || item->verdicts[i] == VOXEN_POINT_OUTLIER;
        for (int axis = 0; axis < AXES; axis++)
            to[i * AXES + axis] = stays ? from[i * AXES + axis] * factors[axis] : NAN;
    }
    for (int32_t i = 0; i < model->feature_count; i++)
        if (model->features[i].source == VOXEN_FEATURE_FIELD &&
            !copy_field(item, model->features[i].field, how, error))
            return false;
    return true;
}
