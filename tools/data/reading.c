#include "reading.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { UNIT_TEXT_SIZE = 48, UNIT_TEXTS = 4 };

static cli_status parse_units(reading *how)
{
    char horizontal[UNIT_TEXT_SIZE];
    const char *comma = strchr(how->units, ',');
    snprintf(horizontal, sizeof horizontal, "%.*s", (int)strcspn(how->units, ","), how->units);
    how->options.horizontal_unit = voxen_unit_from_name(horizontal);
    how->options.vertical_unit = comma ? voxen_unit_from_name(comma + 1) : 0;
    if (how->options.horizontal_unit == 0 || (comma && how->options.vertical_unit == 0))
        return cli_misuse(
            "--units takes m, ft, us-ft, cm, mm, km or in, or two of them for x and y "
            "and for z, as in m,ft; not '%s'",
            how->units);
    return CLI_OK;
}

static cli_status parse_rescaling(rescaling *rule, const char *item)
{
    const size_t length = strcspn(item, "=");
    rule->field = cli_lasting_text(item, length);
    if (!rule->field)
        return cli_no_memory();
    char *end = NULL;
    if (item[length])
        rule->factor = strtod(item + length + 1, &end);
    if (end && (*end || rule->factor == 0 || !isfinite(rule->factor)))
        return cli_misuse("--rescale takes fields such as intensity or red=256, not '%s'", item);
    return CLI_OK;
}

static cli_status join_columns(reading *how)
{
    size_t size = 0;
    for (int64_t i = 0; i < how->columns.count; i++)
        size += strlen(how->columns.items[i]) + 1;
    char *joined = cli_lasting((int64_t)size + 1, 1);
    how->options.columns = joined;
    for (int64_t i = 0; joined && i < how->columns.count; i++)
        joined += sprintf(joined, "%s%s", i ? "," : "", how->columns.items[i]);
    return joined ? CLI_OK : cli_no_memory();
}

cli_status reading_settle(reading *how)
{
    how->options = (voxen_cloud_options){sizeof how->options, .label_file = true};
    if (how->columns.count)
        CLI_TRY(join_columns(how));
    if (how->units)
        CLI_TRY(parse_units(how));
    how->rescalings = cli_lasting(how->rescale.count, sizeof *how->rescalings);
    if (!how->rescalings)
        return cli_no_memory();
    for (int64_t i = 0; i < how->rescale.count; i++)
        CLI_TRY(parse_rescaling(&how->rescalings[i], how->rescale.items[i]));
    return CLI_OK;
}

/* Whether a field called `name` would be found as `wanted`. */
static bool answers_to(const char *name, const char *wanted)
{
    voxen_cloud *probe;
    const voxen_field *field;
    const bool answers =
        voxen_cloud_create(&probe, 0, NULL) == VOXEN_OK &&
        voxen_cloud_add_field(probe, NULL, name, VOXEN_FIELD_U8, NULL) == VOXEN_OK &&
        voxen_cloud_find_field(probe, &field, wanted, NULL) == VOXEN_OK;
    voxen_cloud_destroy(probe);
    return answers;
}

cli_status reading_aim(reading *how, const voxen_model_info *model)
{
    for (rescaling *rule = how->rescalings; rule < how->rescalings + how->rescale.count; rule++) {
        int32_t i = 0;
        while (i < model->feature_count && !(model->features[i].source == VOXEN_FEATURE_FIELD &&
                                             answers_to(rule->field, model->features[i].field)))
            i++;
        if (i == model->feature_count)
            return cli_misuse("--rescale names '%s', which the model does not use", rule->field);
        if (rule->factor == 0 && !model->ranges)
            return cli_misuse("the model records no range; give a factor, as in --rescale %s=256",
                              rule->field);
        if (rule->factor == 0)
            rule->target = model->ranges[i];
    }
    return CLI_OK;
}

bool reading_open(voxen_cloud **cloud, const char *path, const reading *how, voxen_error *error)
{
    return voxen_cloud_read(cloud, path, &how->options, error) == VOXEN_OK;
}

const char *unit_text(double unit)
{
    static char texts[UNIT_TEXTS][UNIT_TEXT_SIZE];
    static unsigned turn;
    char *text = texts[turn++ % UNIT_TEXTS];
    snprintf(text, UNIT_TEXT_SIZE, "%.9g m", unit);
    return voxen_unit_name(unit) ? voxen_unit_name(unit) : text;
}
