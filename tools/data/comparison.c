/* Telling the user how a cloud differs from those that a model learnt from. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "profile.h"

/* Tiles of one survey stay well within these ratios. */
static const double field_ratio = 2.5, density_ratio = 2;

/* For a model that records no ranges: in deviations, and as a share of the mean. */
static const double strange_feature = 10, small_share = 0.125;

enum {
    OUTER_CLOUDS = 20
}; /* One in so many, at each end, does not widen the range of densities. */

/* In voxels; the points that tell a gap from sparseness; and the most of them below it, as one in
 * so many. */
enum { SUNKEN_GAP = 16, MIN_SUNKEN_CLOUD = 1000, SUNKEN_MINORITY = 8 };

/* In widths of the usual range; and the share, as one in so many, that a profile overlooks. */
enum { WILD_SPANS = 10, WILD_MINORITY = 100 };

/* Too many to be left out, since a pit or a lake below a cliff looks the same. */
static void warn_of_sunken_points(const sample *item, const voxen_model_info *model,
                                  const char *path)
{
    bool measures_heights = false;
    for (int32_t i = 0; i < model->feature_count; i++)
        measures_heights |= model->features[i].source == VOXEN_FEATURE_HEIGHT;
    const int64_t used = item->verdict_counts[VOXEN_POINT_USED];
    if (!measures_heights || used < MIN_SUNKEN_CLOUD)
        return;
    const int64_t sunken = profile_count_sunken(item, SUNKEN_GAP * model->voxel_size);
    if (sunken && sunken <= used / SUNKEN_MINORITY)
        cli_warn("%s: heights are measured from %" PRId64
                 " point%s far below all others. Noise or missing heights "
                 "there would spoil the labels; class such points as 7, or remove them",
                 path, sunken, sunken == 1 ? "" : "s");
}

static void warn_of_wild_values(const sample *item, const char *name, voxen_range known,
                                const char *path)
{
    const voxen_field *field;
    const double reach = WILD_SPANS * (known.high - known.low);
    if (reach == 0 || voxen_cloud_find_field(item->cloud, &field, name, NULL) != VOXEN_OK)
        return;
    int64_t count = 0;
    double example = 0;
    for (int64_t i = 0, points = voxen_cloud_points(item->cloud); i < points; i++) {
        const double value = voxen_field_get(field, i);
        if ((value < known.low - reach || value > known.high + reach) &&
            item->verdicts[i] == VOXEN_POINT_USED && voxen_field_has_data(field, i))
            count++, example = value;
    }
    if (count && count <= item->verdict_counts[VOXEN_POINT_USED] / WILD_MINORITY)
        cli_warn("%s: '%s' has %" PRId64
                 " value%s such as %g, against %g to %g in training, which may "
                 "spoil the labels nearby; write a missing value as -9999",
                 path, name, count, count == 1 ? "" : "s", example, known.low, known.high);
}

void warn_of_points(const sample *item, const voxen_model_info *model, const char *path)
{
    warn_of_sunken_points(item, model, path);
    for (int32_t i = 0; model->ranges && i < model->feature_count; i++)
        if (model->features[i].source == VOXEN_FEATURE_FIELD)
            warn_of_wild_values(item, model->features[i].field, model->ranges[i], path);
    const voxen_cloud_source *source = &item->source;
    const int64_t outliers = item->verdict_counts[VOXEN_POINT_OUTLIER];
    if (outliers)
        cli_warn("%s: leaving out %" PRId64 " isolated point%s far from the others", path, outliers,
                 outliers == 1 ? "" : "s");
    const double unit = source->horizontal_unit > 0 && source->horizontal_unit != 1
                            ? source->horizontal_unit
                            : source->vertical_unit;
    if (model->unit == 0 && unit > 0 && unit != 1)
        cli_warn("%s has coordinates in %s, not metres. The model records no unit, so it gets them "
                 "unchanged",
                 path, unit_text(unit));
    if (source->epsg_code)
        cli_warn("%s names its system, EPSG:%d, but not its unit, so it is not converted; give the "
                 "unit with --units",
                 path, source->epsg_code);
    else if (source->horizontal_unit == 0 && model->unit > 0 && model->unit != 1)
        cli_warn(
            "%s declares no unit, and is taken to be in the model's, %s; --units gives another",
            path, unit_text(model->unit));
}

static double size_of(voxen_range range)
{
    return fmax(fabs(range.low), fabs(range.high));
}

static bool is_on_another_scale(voxen_range own, voxen_range known)
{
    const double ratio = size_of(own) / size_of(known), span = known.high - known.low;
    return ratio > field_ratio || ratio < 1 / field_ratio || own.low > known.high + span ||
           own.high < known.low - span || (known.low >= 0 && own.low < -span / field_ratio) ||
           (own.low >= 0 && known.low < -span / field_ratio &&
            own.high > known.high + span / field_ratio);
}

/* The offset of a feature is usually the mean that it had in training. */
static bool is_far_from_offset(voxen_range own, const voxen_feature *feature)
{
    return fabs(((own.low + own.high) / 2 - feature->offset) * feature->scale) > strange_feature ||
           size_of(own) < small_share * fabs(feature->offset);
}

static void compare_field(voxen_range own, const voxen_feature *feature, const voxen_range *known,
                          const char *path)
{
    const char *name = feature->field;
    const bool counts_returns = strcasestr(name, "return"); /* It is 1 all over open ground. */
    if (known && known->low == known->high)                 /* A rare flag, say. */
        return;
    if (isnan(own.low))
        cli_warn("%s: the field '%s' is empty, but the model relies on it", path, name);
    else if (own.low == own.high && (own.low == 0 || !counts_returns))
        cli_warn("%s: the field '%s' is empty (all %g), but the model relies on it", path, name,
                 own.low);
    else if (known && !counts_returns && is_on_another_scale(own, *known))
        cli_warn("%s: '%s' is on another scale than in training: from %g to %g, against %g to %g. "
                 "--rescale %s matches them",
                 path, name, own.low, own.high, known->low, known->high, name);
    else if (!known && !counts_returns && is_far_from_offset(own, feature))
        cli_warn("%s: '%s' is on another scale than in training: from %g to %g, against about %g. "
                 "--rescale %s=FACTOR multiplies it",
                 path, name, own.low, own.high, feature->offset, name);
}

void warn_of_profile(const voxen_range *profile, const voxen_model_info *model, const char *path)
{
    const double density = profile[model->feature_count].low;
    for (int32_t i = 0; i < model->feature_count; i++)
        if (model->features[i].source == VOXEN_FEATURE_FIELD &&
            (density > 0 || profile[i].low < profile[i].high))
            compare_field(profile[i], &model->features[i], model->ranges ? &model->ranges[i] : NULL,
                          path);
    const voxen_range known = model->density;
    if (density > 0 && known.high > 0 &&
        (density < known.low / density_ratio || density > known.high * density_ratio))
        cli_warn("%s has a density of %.3g points per square %s, against %.3g to %.3g in training. "
                 "If its unit is another, give it with --units; else fine-tune with train --init",
                 path, density, model->unit > 0 ? unit_text(model->unit) : "unit", known.low,
                 known.high);
}

cli_status warn_of_sample(const sample *item, const voxen_model_info *model, const char *path)
{
    voxen_range *profile = cli_array(model->feature_count + 1, sizeof *profile);
    if (!profile)
        return cli_no_memory();
    profile_measure(profile, item, model);
    warn_of_points(item, model, path);
    warn_of_profile(profile, model, path);
    free(profile);
    return CLI_OK;
}

/* Sorts one end of the ranges that say something, and returns their number. */
static int64_t sort_ends(double *ends, const voxen_range *ranges, int64_t count, int64_t stride,
                         bool high)
{
    int64_t kept = 0;
    for (int64_t i = 0; i < count; i++, ranges += stride)
        if (size_of(*ranges) > 0)
            ends[kept++] = high ? ranges->high : ranges->low;
    qsort(ends, (size_t)kept, sizeof *ends, cli_compare_doubles);
    return kept;
}

cli_status record_profiles(voxen_model_info *model, const voxen_range *profiles, int64_t count)
{
    const int32_t features = model->feature_count;
    voxen_range *ranges = cli_lasting(features, sizeof *ranges);
    double *ends = ranges ? cli_array(count, sizeof *ends) : NULL;
    if (!ends)
        return cli_no_memory();
    for (int32_t i = 0; i < features; i++) {
        const int64_t kept = sort_ends(ends, profiles + i, count, features + 1, false);
        ranges[i].low = kept ? ends[kept / 2] : 0;
        sort_ends(ends, profiles + i, count, features + 1, true);
        ranges[i].high = kept ? ends[kept / 2] : 0;
    }
    const int64_t kept = sort_ends(ends, profiles + features, count, features + 1, false);
    model->density =
        kept ? (voxen_range){ends[kept / OUTER_CLOUDS], ends[kept - 1 - kept / OUTER_CLOUDS]}
             : (voxen_range){0, 0};
    model->ranges = ranges;
    free(ends);
    return CLI_OK;
}
