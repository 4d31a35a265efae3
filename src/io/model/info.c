/* A model's preprocessing, classes and training data: checking them, and their JSON form. */
#include "../cloud.h"
#include "model.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_COLOR = 0xFFFFFF, COLOR_DIGITS = 6 };

#define invalid(error, ...) io_fail((error), VOXEN_ERR_ARGUMENT, __VA_ARGS__)

static const char *const source_names[] = {
    [VOXEN_FEATURE_FIELD] = "field", [VOXEN_FEATURE_ONE] = "one",       [VOXEN_FEATURE_Z] = "z",
    [VOXEN_FEATURE_RANGE] = "range", [VOXEN_FEATURE_HEIGHT] = "height", [VOXEN_FEATURE_X] = "x",
    [VOXEN_FEATURE_Y] = "y",
};

static voxen_status check_grid(const voxen_model_info *info, voxen_error *error)
{
    const voxen_voxel_grid *grid = info->grid;
    if (info->voxel_size != 0 || info->from_lowest)
        return invalid(error, "a grid has its own voxel sizes and origin");
    unsigned seen = 0;
    for (int axis = 0; axis < IO_AXES; axis++) {
        if (!(grid->size[axis] > 0 && grid->low[axis] < grid->high[axis] &&
              isfinite(grid->size[axis] * (grid->high[axis] - grid->low[axis]))))
            return invalid(error, "the grid needs a positive size and a finite range along %c",
                           'x' + axis);
        seen |= (unsigned)grid->axes[axis] < IO_AXES ? 1U << grid->axes[axis] : 0;
    }
    if (seen != (1U << IO_AXES) - 1 || grid->max_points < 0 || grid->max_voxels < 0)
        return invalid(error, "the grid needs each axis once, and no negative limit");
    return VOXEN_OK;
}

static voxen_status check_preprocessing(const voxen_model_info *info, voxen_error *error)
{
    if (info->grid)
        IO_TRY(check_grid(info, error));
    else if (info->feature_count == 0 && info->voxel_size == 0)
        return VOXEN_OK;
    else if (!(info->voxel_size > 0 && isfinite(info->voxel_size)))
        return invalid(error, "the voxel size must be positive, not %g", info->voxel_size);
    if (info->feature_count < 1 || !info->features)
        return invalid(error, "preprocessing needs at least one feature");
    for (int32_t i = 0; i < info->feature_count; i++) {
        const voxen_feature *feature = &info->features[i];
        if ((unsigned)feature->source >= (unsigned)COUNT_OF(source_names))
            return invalid(error, "feature %d has the unknown source %d", i, (int)feature->source);
        if (feature->source == VOXEN_FEATURE_FIELD && !feature->field)
            return invalid(error, "feature %d names no field", i);
        if (feature->source == VOXEN_FEATURE_HEIGHT &&
            !(feature->cell_size > 0 && isfinite(feature->cell_size)))
            return invalid(error, "feature %d needs a positive cell size", i);
        if (feature->source == VOXEN_FEATURE_HEIGHT && info->grid)
            return invalid(error, "feature %d is a height, which does not go with a grid", i);
        if (!isfinite(feature->offset) || !isfinite(feature->scale))
            return invalid(error, "the offset and scale of feature %d must be finite", i);
    }
    return VOXEN_OK;
}

static voxen_status check_classes(const voxen_model_info *info, voxen_error *error)
{
    if (info->class_count < 0 || (info->class_count && !info->classes) || info->ignored_count < 0 ||
        (info->ignored_count && !info->ignored_codes))
        return invalid(error, "a count of classes or ignored codes does not fit its array");
    for (int32_t i = 0; i < info->class_count; i++) {
        const voxen_class *class = &info->classes[i];
        if (!class->name || class->code_count < 1 || !class->codes || class->color > MAX_COLOR)
            return invalid(error, "class %d needs a name, a 24-bit colour and a code", i);
    }
    return VOXEN_OK;
}

static bool is_range(voxen_range range)
{
    return isfinite(range.low) && isfinite(range.high) && range.low <= range.high;
}

static voxen_status check_data(const voxen_model_info *info, voxen_error *error)
{
    if (!(info->unit >= 0 && isfinite(info->unit)))
        return invalid(error, "the unit must be a length in metres or 0, not %g", info->unit);
    if (!is_range(info->density) || info->density.low < 0)
        return invalid(error, "the density cannot be from %g to %g", info->density.low,
                       info->density.high);
    for (int32_t i = 0; info->ranges && i < info->feature_count; i++)
        if (!is_range(info->ranges[i]))
            return invalid(error, "the range of feature %d must be finite and in order", i);
    return VOXEN_OK;
}

static voxen_status check_fit(const voxen_model_info *info, const voxen_net *net,
                              voxen_error *error)
{
    if (voxen_net_output_count(net) == 0)
        return invalid(error, "the network is not finished");
    int32_t inputs = 0, channels = 0;
    for (voxen_value value = 0; value < voxen_net_node_count(net); value++) {
        if (strcmp(voxen_net_node(net, value)->op, "input") == 0) {
            inputs++;
            channels = voxen_net_channels(net, value);
        }
    }
    if (info->feature_count && (inputs != 1 || voxen_net_dims(net) != IO_AXES))
        return invalid(error, "preprocessing needs a 3-D network with one input");
    if (info->feature_count && info->feature_count != channels)
        return invalid(error, "there are %d features, but the network takes %d channels",
                       info->feature_count, channels);
    int32_t scores = voxen_net_channels(net, voxen_net_output(net, 0));
    if (info->class_count && info->class_count != scores)
        return invalid(error, "there are %d classes, but the network gives %d channels",
                       info->class_count, scores);
    return voxen_io_check_ports(info, net, inputs, error);
}

voxen_status voxen_io_check_info(voxen_model_info *info, const voxen_model_info *given,
                                 const voxen_net *net, voxen_error *error)
{
    IO_TRY(voxen_io_read_options(info, sizeof *info, given, error));
    info->struct_size = sizeof *info;
    IO_TRY(check_preprocessing(info, error));
    IO_TRY(check_classes(info, error));
    IO_TRY(check_data(info, error));
    return net ? check_fit(info, net, error) : VOXEN_OK;
}

static json_t *grid_to_json(const voxen_voxel_grid *grid)
{
    return json_pack("{so so so so si si}", "size", voxen_io_json_from_numbers(grid->size, IO_AXES),
                     "low", voxen_io_json_from_numbers(grid->low, IO_AXES), "high",
                     voxen_io_json_from_numbers(grid->high, IO_AXES), "axes",
                     voxen_io_json_from_integers(grid->axes, IO_AXES), "max_points",
                     grid->max_points, "max_voxels", grid->max_voxels);
}

json_t *voxen_io_preprocessing_to_json(const voxen_model_info *info)
{
    json_t *features = json_array();
    for (int32_t i = 0; i < info->feature_count; i++) {
        const voxen_feature *feature = &info->features[i];
        const char *field = feature->source == VOXEN_FEATURE_FIELD ? feature->field : NULL;
        json_t *cell_size =
            feature->source == VOXEN_FEATURE_HEIGHT ? json_real(feature->cell_size) : NULL;
        features = voxen_io_json_append(
            features, json_pack("{ss sf sf ss* so*}", "source", source_names[feature->source],
                                "offset", feature->offset, "scale", feature->scale, "field", field,
                                "cell_size", cell_size));
    }
    if (info->grid)
        return json_pack("{so so}", "grid", grid_to_json(info->grid), "features", features);
    return json_pack("{sf so so*}", "voxel_size", info->voxel_size, "features", features,
                     "from_lowest", info->from_lowest ? json_true() : NULL);
}

json_t *voxen_io_classes_to_json(const voxen_model_info *info)
{
    json_t *classes = json_array();
    for (int32_t i = 0; i < info->class_count; i++) {
        const voxen_class *class = &info->classes[i];
        classes = voxen_io_json_append(
            classes, json_pack("{ss so so}", "name", class->name, "color",
                               json_sprintf("#%06x", (unsigned)class->color), "codes",
                               voxen_io_json_from_integers(class->codes, class->code_count)));
    }
    return json_pack("{so so ss*}", "classes", classes, "ignored_codes",
                     voxen_io_json_from_integers(info->ignored_codes, info->ignored_count), "field",
                     info->label_field);
}

json_t *voxen_io_data_to_json(const voxen_model_info *info)
{
    json_t *ranges = json_array();
    for (int32_t i = 0; info->ranges && i < info->feature_count; i++)
        ranges = voxen_io_json_append(ranges,
                                      json_pack("[ff]", info->ranges[i].low, info->ranges[i].high));
    return json_pack("{sf s[ff] so}", "unit", info->unit, "density", info->density.low,
                     info->density.high, "ranges", ranges);
}

voxen_status voxen_io_data_from_json(io_arena *arena, voxen_model_info *info, json_t *json,
                                     voxen_error *error)
{
    json_t *list;
    IO_TRY(voxen_io_json_unpack(error, json, "{sF s[FF!] so}", "unit", &info->unit, "density",
                                &info->density.low, &info->density.high, "ranges", &list));
    const size_t count = json_array_size(list);
    if (count == 0)
        return VOXEN_OK;
    if (count != (size_t)info->feature_count)
        return io_damaged(error, "there are %zu ranges for %d features", count,
                          info->feature_count);
    voxen_range *ranges = voxen_io_arena_array(arena, count, sizeof *ranges);
    if (!ranges)
        return io_no_memory(error);
    for (size_t i = 0; i < count; i++)
        IO_TRY(voxen_io_json_unpack(error, json_array_get(list, i), "[FF!]", &ranges[i].low,
                                    &ranges[i].high));
    info->ranges = ranges;
    return VOXEN_OK;
}

static voxen_status feature_from_json(voxen_feature *feature, json_t *json, voxen_error *error)
{
    const char *source;
    IO_TRY(voxen_io_json_unpack(error, json, "{ss sF sF s?s s?F !}", "source", &source, "offset",
                                &feature->offset, "scale", &feature->scale, "field",
                                &feature->field, "cell_size", &feature->cell_size));
    for (int i = 0; i < COUNT_OF(source_names); i++) {
        if (strcmp(source, source_names[i]) == 0) {
            feature->source = (voxen_feature_source)i;
            return VOXEN_OK;
        }
    }
    return io_fail(error, VOXEN_ERR_UNSUPPORTED, "Voxen %s does not know the feature source '%s'",
                   voxen_version(), source);
}

static voxen_status grid_from_json(io_arena *arena, voxen_model_info *info, json_t *json,
                                   voxen_error *error)
{
    voxen_voxel_grid *grid = voxen_io_arena_array(arena, 1, sizeof *grid);
    if (!grid)
        return io_no_memory(error);
    info->grid = grid;
    double *size = grid->size, *low = grid->low, *high = grid->high;
    return voxen_io_json_unpack(error, json, "{s[FFF!] s[FFF!] s[FFF!] s[iii!] si si !}", "size",
                                size, size + 1, size + 2, "low", low, low + 1, low + 2, "high",
                                high, high + 1, high + 2, "axes", grid->axes, grid->axes + 1,
                                grid->axes + 2, "max_points", &grid->max_points, "max_voxels",
                                &grid->max_voxels);
}

voxen_status voxen_io_preprocessing_from_json(io_arena *arena, voxen_model_info *info, json_t *json,
                                              voxen_error *error)
{
    json_t *list, *grid = NULL;
    int from_lowest = false;
    IO_TRY(voxen_io_json_unpack(error, json, "{s?F s?o so s?b !}", "voxel_size", &info->voxel_size,
                                "grid", &grid, "features", &list, "from_lowest", &from_lowest));
    if (grid)
        IO_TRY(grid_from_json(arena, info, grid, error));
    else if (info->voxel_size == 0)
        return io_damaged(error, "there is no voxel size");
    info->from_lowest = from_lowest;
    voxen_feature *features = voxen_io_arena_array(arena, json_array_size(list), sizeof *features);
    if (!features)
        return io_no_memory(error);
    for (size_t i = 0; i < json_array_size(list); i++)
        IO_TRY(feature_from_json(&features[i], json_array_get(list, i), error));
    info->features = features;
    info->feature_count = (int32_t)json_array_size(list);
    return VOXEN_OK;
}

static voxen_status class_from_json(io_arena *arena, voxen_class *class, json_t *json,
                                    voxen_error *error)
{
    const char *color;
    json_t *codes;
    IO_TRY(voxen_io_json_unpack(error, json, "{ss ss so}", "name", &class->name, "color", &color,
                                "codes", &codes));
    if (color[0] != '#' || strspn(color + 1, "0123456789abcdefABCDEF") != COLOR_DIGITS ||
        color[1 + COLOR_DIGITS])
        return io_damaged(error, "the colour '%s' is not of the form #rrggbb", color);
    class->color = (uint32_t)strtoul(color + 1, NULL, 16);
    return voxen_io_json_to_integers(arena, &class->codes, &class->code_count, codes, error);
}

voxen_status voxen_io_classes_from_json(io_arena *arena, voxen_model_info *info, json_t *json,
                                        voxen_error *error)
{
    json_t *list, *ignored;
    IO_TRY(voxen_io_json_unpack(error, json, "{so so s?s}", "classes", &list, "ignored_codes",
                                &ignored, "field", &info->label_field));
    voxen_class *classes = voxen_io_arena_array(arena, json_array_size(list), sizeof *classes);
    if (!classes)
        return io_no_memory(error);
    for (size_t i = 0; i < json_array_size(list); i++)
        IO_TRY(class_from_json(arena, &classes[i], json_array_get(list, i), error));
    info->classes = classes;
    info->class_count = (int32_t)json_array_size(list);
    return voxen_io_json_to_integers(arena, &info->ignored_codes, &info->ignored_count, ignored,
                                     error);
}
