/* What a cloud is like, from a sample of its points in use, and whether a model knows the like. */
#ifndef TOOLS_DATA_PROFILE_H
#define TOOLS_DATA_PROFILE_H

#include "sample.h"

#define LOOKS_LIKE_DEGREES                                                                         \
    "x and y look like longitude and latitude in degrees; project them first, or name their unit " \
    "with --units"

/* From the 1st to the 99th percentile. Both ends are NaN if the field has no data. */
voxen_range profile_range(const sample *item, const voxen_field *field);

/* Points per square unit in plan view, around the median point. 0 if they are too few to tell. */
double profile_density(const sample *item);

/* Of all points in use. `low` is above `high` if there are none. */
void profile_bounds(voxen_range bounds[AXES], const sample *item);

/* Counts the points in use that an empty layer, at least `gap` thick, parts from the middle of the
 * cloud above them. */
int64_t profile_count_sunken(const sample *item, double gap);

/* Whether a cloud that declares no unit is far higher than wide, within the globe's degrees. */
bool profile_suggests_degrees(const sample *item);

/* A profile is a range for each of a model's features, which is zero unless that is a field, and
 * then one with the density at both ends. */
void profile_measure(voxen_range *profile, const sample *item, const voxen_model_info *model);

/* comparison.c */

/* Warns of outlying points and values, and of a unit that cannot be converted. */
void warn_of_points(const sample *item, const voxen_model_info *model, const char *path);

/* Warns of fields and a density that the model has not seen the like of. */
void warn_of_profile(const voxen_range *profile, const voxen_model_info *model, const char *path);

/* Both of the above. */
cli_status warn_of_sample(const sample *item, const voxen_model_info *model, const char *path);

/* Gives the model the usual ranges and densities of `count` profiles, which follow one another. */
cli_status record_profiles(voxen_model_info *model, const voxen_range *profiles, int64_t count);

#endif
