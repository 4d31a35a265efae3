#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "info.h"
#include "training/tuning.h"

static const char *const source_names[] = {
    [VOXEN_FEATURE_FIELD] = "field", [VOXEN_FEATURE_ONE] = "one",       [VOXEN_FEATURE_Z] = "z",
    [VOXEN_FEATURE_RANGE] = "range", [VOXEN_FEATURE_HEIGHT] = "height", [VOXEN_FEATURE_X] = "x",
    [VOXEN_FEATURE_Y] = "y",
};

/* A model may have any name. It starts with the length of its header, which is JSON. */
bool info_is_model(const char *path)
{
    char start[sizeof(uint64_t) + 1] = {0};
    struct stat about;
    FILE *file = !voxen_cloud_can_read(path) && stat(path, &about) == 0 && S_ISREG(about.st_mode)
                     ? fopen(path, "rb")
                     : NULL;
    const bool is_read = file && fread(start, sizeof start, 1, file) == 1;
    if (file)
        fclose(file);
    return cli_ends_with(path, ".safetensors") ||
           (is_read && memcmp(start + sizeof(uint32_t), "\0\0\0\0{", sizeof(uint32_t) + 1) == 0);
}

static json_t *range_to_json(const voxen_range *range)
{
    return range ? json_pack("[ff]", range->low, range->high) : json_null();
}

static json_t *codes_to_json(const int32_t *codes, int32_t count)
{
    json_t *list = json_array();
    for (int32_t i = 0; i < count; i++)
        json_array_append_new(list, json_integer(codes[i]));
    return list;
}

static const voxen_range *range_of(const voxen_model_info *info, int32_t feature)
{
    return info->ranges && info->features[feature].source == VOXEN_FEATURE_FIELD
               ? &info->ranges[feature]
               : NULL;
}

static json_int_t count_weights(const voxen_net *net)
{
    json_int_t count = 0;
    for (int32_t i = 0; i < voxen_net_parameter_count(net); i++) {
        const voxen_parameter *parameter = voxen_net_parameter(net, i);
        count += parameter->trainable ? parameter->value.rows * parameter->value.cols : 0;
    }
    return count;
}

static json_t *numbers_to_json(const double *values, int32_t count)
{
    json_t *list = json_array();
    for (int32_t i = 0; i < count; i++)
        json_array_append_new(list, json_real(values[i]));
    return list;
}

static json_t *grid_to_json(const voxen_voxel_grid *grid)
{
    if (!grid)
        return NULL;
    const int32_t *axes = grid->axes;
    return json_pack("{so so so so si si}", "size", numbers_to_json(grid->size, 3), "low",
                     numbers_to_json(grid->low, 3), "high", numbers_to_json(grid->high, 3), "axes",
                     json_sprintf("%c%c%c", 'x' + axes[0], 'x' + axes[1], 'x' + axes[2]),
                     "max_points", grid->max_points, "max_voxels", grid->max_voxels);
}

static json_t *port_to_json(const voxen_port *port, int32_t dims)
{
    return json_pack("{ss so so* so*}", "name", port->name, "stride",
                     numbers_to_json(port->stride, dims), "spatial_shape",
                     port->spatial_shape[0] ? codes_to_json(port->spatial_shape, dims) : NULL,
                     "dense", port->rank ? codes_to_json(port->shape, port->rank) : NULL);
}

static json_t *ports_to_json(const voxen_port *ports, int32_t count, int32_t dims)
{
    json_t *list = count ? json_array() : NULL;
    for (int32_t i = 0; i < count; i++)
        json_array_append_new(list, port_to_json(&ports[i], dims));
    return list;
}

static json_t *to_json(voxen_model *model)
{
    const int32_t dims = voxen_net_dims(voxen_model_get_net(model));
    const voxen_model_info *info = voxen_model_get_info(model);
    json_t *features = json_array(), *classes = json_array(), *record = tuning_read_record(model);
    for (int32_t i = 0; i < info->feature_count; i++) {
        const voxen_feature *feature = &info->features[i];
        json_array_append_new(
            features, json_pack("{ss ss* so* sf sf so}", "source", source_names[feature->source],
                                "field", feature->field, "cell_size",
                                feature->cell_size > 0 ? json_real(feature->cell_size) : NULL,
                                "offset", feature->offset, "scale", feature->scale, "range",
                                range_to_json(range_of(info, i))));
    }
    for (const voxen_class *class = info->classes;
         class && class < info->classes + info->class_count; class ++)
        json_array_append_new(classes, json_pack("{ss so}", "name", class->name, "codes",
                                                 codes_to_json(class->codes, class->code_count)));
    json_object_del(record, "history");
    return json_pack(
        "{ss sI so sb ss? so so so so ss? so? so* so* so*}", "format", "Voxen model", "parameters",
        count_weights(voxen_model_get_net(model)), "voxel_size",
        info->voxel_size > 0 ? json_real(info->voxel_size) : json_null(), "from_lowest",
        info->from_lowest, "units", info->unit > 0 ? unit_text(info->unit) : NULL, "density",
        range_to_json(info->density.high > 0 ? &info->density : NULL), "features", features,
        "classes", classes, "ignored_codes",
        codes_to_json(info->ignored_codes, info->ignored_count), "label_field", info->label_field,
        "training", record ? record : json_string(info->training), "grid", grid_to_json(info->grid),
        "inputs", ports_to_json(info->inputs, info->input_count, dims), "outputs",
        ports_to_json(info->outputs, info->output_count, dims));
}

static void print_codes(const int32_t *codes, int32_t count)
{
    for (int32_t i = 0; i < count; i++)
        printf("%s%d", i ? ", " : "", codes[i]);
}

static void print_feature(const voxen_feature *feature, const voxen_range *range)
{
    cli_print(stdout, "feature  %s",
              feature->source == VOXEN_FEATURE_FIELD ? feature->field
                                                     : source_names[feature->source]);
    if (feature->source == VOXEN_FEATURE_HEIGHT)
        printf(", in cells of %g", feature->cell_size);
    if (range)
        printf(", usually from %g to %g", range->low, range->high);
    putchar('\n');
}

/* Releases `value`. */
static void print_line(const char *title, json_t *value)
{
    char *text = json_dumps(value, CLI_JSON_NUMBERS);
    if (text)
        cli_print(stdout, "%-8s %s\n", title, text);
    free(text);
    json_decref(value);
}

static void print_text(voxen_model *model)
{
    const int32_t dims = voxen_net_dims(voxen_model_get_net(model));
    const voxen_model_info *info = voxen_model_get_info(model);
    const char *unit = info->unit > 0 ? unit_text(info->unit) : NULL;
    printf("format   Voxen model, %lld parameters\n", count_weights(voxen_model_get_net(model)));
    printf("units    %s\n", unit ? unit : "not recorded");
    if (info->voxel_size > 0)
        printf("voxels   %g%s\n", info->voxel_size,
               info->from_lowest ? ", counted from the lowest" : "");
    print_line("grid", grid_to_json(info->grid));
    for (int32_t i = 0; i < info->input_count; i++)
        print_line("input", port_to_json(&info->inputs[i], dims));
    for (int32_t i = 0; i < info->output_count; i++)
        print_line("output", port_to_json(&info->outputs[i], dims));
    if (info->density.high > 0)
        printf("density  %.3g to %.3g points per square %s\n", info->density.low,
               info->density.high, unit ? unit : "unit");
    for (int32_t i = 0; i < info->feature_count; i++)
        print_feature(&info->features[i], range_of(info, i));
    for (int32_t i = 0; i < info->class_count; i++) {
        fputs("class    ", stdout);
        print_codes(info->classes[i].codes, info->classes[i].code_count);
        cli_print(stdout, ": %s\n", info->classes[i].name);
    }
    if (info->ignored_count) {
        fputs("ignored  ", stdout);
        print_codes(info->ignored_codes, info->ignored_count);
        putchar('\n');
    }
    if (info->label_field)
        cli_print(stdout, "labels   %s\n", info->label_field);
    json_t *record = tuning_read_record(model);
    json_object_del(record, "history");
    if (record)
        print_line("training", record);
    else if (info->training)
        cli_print(stdout, "training %s\n", info->training);
}

cli_status info_describe_model(const char *path, bool json)
{
    const voxen_context_options options = {sizeof options, VOXEN_BACKEND_CPU, .threads = 1};
    voxen_context *ctx = NULL;
    voxen_model *model = NULL;
    voxen_error error;
    cli_status status = CLI_OK;
    if (voxen_context_create(&ctx, &options, &error) != VOXEN_OK ||
        voxen_model_read(ctx, &model, path, &error) != VOXEN_OK)
        status = cli_fail("%s", error.message);
    else if (json)
        status = cli_print_json(to_json(model));
    else
        print_text(model);
    voxen_model_destroy(model);
    voxen_context_destroy(ctx);
    return status;
}
