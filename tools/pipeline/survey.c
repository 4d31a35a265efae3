#include "survey.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "progress.h"

#define USUAL_FEATURES "intensity,red,green,blue,nir,return_number,number_of_returns"

enum { DENSITY_CLOUDS = 5, MAX_FIELDS = MAX_FEATURES - 1 - RECIPE_HEIGHTS };

static const uint32_t palette[] = {0x3D8BFF, 0xF5B84B, 0x35B55F, 0xFF3B5C, 0x7A5CFF, 0xA5713F,
                                   0xFF8FA3, 0x8791A8, 0xB3D66B, 0x5CE1E6, 0xF0703C, 0xC77DDB,
                                   0x1FA3A3, 0xFFF23D, 0xB3245A, 0xA9C4FF, 0x8C5A7A, 0xF4F4F4};

typedef struct field_facts {
    char name[NAME_SIZE];
    int64_t clouds; /* That have it. */
    double count, mean, squares;
} field_facts;

typedef struct survey {
    recipe *plan;
    choices *chosen;
    const dataset *set;
    const wishes *wanted;
    bool finds_classes, finds_features;
    int field_count, code_count, size_count;
    field_facts fields[MAX_FIELDS];
    double sizes[DENSITY_CLOUDS];
} survey;

/* Returns false at the end of the list. */
static bool next_item(char item[NAME_SIZE], const char **list)
{
    if (!*list)
        return false;
    *list += strspn(*list, ", ");
    size_t length = strcspn(*list, ",");
    snprintf(item, NAME_SIZE, "%.*s", (int)length, *list);
    *list += length;
    return length > 0;
}

static bool parse_code(int32_t *code, const char *text, char end_mark)
{
    char *end;
    long value = strtol(text, &end, 10);
    *code = (int32_t)value;
    return end != text && *end == end_mark && *code == value;
}

static cli_status ignore_code(survey *self, int32_t code)
{
    voxen_model_info *model = &self->plan->model;
    if (model->ignored_count == MAX_IGNORED)
        return cli_fail("more than %d codes are ignored", MAX_IGNORED);
    self->chosen->ignored[model->ignored_count++] = code;
    return CLI_OK;
}

static cli_status read_wishes(survey *self)
{
    voxen_model_info *model = &self->plan->model;
    if (!self->finds_classes && self->wanted->class_names)
        return cli_misuse("the preset %s has its own class names", self->plan->name);
    if (!self->finds_features && self->wanted->features)
        return cli_misuse("the preset %s has its own features", self->plan->name);
    for (int32_t i = 0; i < model->ignored_count; i++)
        self->chosen->ignored[i] = model->ignored_codes[i];
    model->ignored_codes = self->chosen->ignored;

    char item[NAME_SIZE];
    int32_t code;
    for (const char *list = self->wanted->ignored; next_item(item, &list);) {
        if (!parse_code(&code, item, '\0'))
            return cli_misuse("--ignore takes codes such as 0,255, not '%s'", item);
        if (labels_class_of(code, model) >= 0)
            return cli_misuse("--ignore cannot take %d, a class of the preset", code);
        CLI_TRY(ignore_code(self, code));
    }
    for (const char *list = self->wanted->class_names; next_item(item, &list);)
        if (!parse_code(&code, item, '=') || !strchr(item, '=')[1])
            return cli_misuse("--classes takes names such as 2=ground,6=roof, not '%s'", item);
    const char *list = self->wanted->features ? self->wanted->features : USUAL_FEATURES;
    while (self->finds_features && strcmp(list, "none") != 0 && next_item(item, &list)) {
        if (self->field_count == MAX_FIELDS)
            return cli_misuse("--features takes at most %d fields", MAX_FIELDS);
        memcpy(self->fields[self->field_count++].name, item, NAME_SIZE);
    }
    return CLI_OK;
}

static cli_status note_code(survey *self, double code, const char *path, const char *field)
{
    int32_t *codes = self->chosen->codes;
    int place = 0;
    while (place < self->code_count && codes[place] < code)
        place++;
    if ((place < self->code_count && codes[place] == code) ||
        labels_class_of(code, &self->plan->model) == IGNORED_CLASS)
        return CLI_OK;
    if (code != floor(code) || code > INT32_MAX || self->code_count == MAX_CLASSES)
        return cli_fail(
            "%s: '%s' holds %g, but labels are up to %d different whole numbers; choose "
            "their field with --label-field",
            path, field, code, MAX_CLASSES);
    if (self->plan->first_unused_code && code >= self->plan->first_unused_code)
        return ignore_code(self, (int32_t)code);
    memmove(codes + place + 1, codes + place, (size_t)(self->code_count++ - place) * sizeof *codes);
    codes[place] = (int32_t)code;
    return CLI_OK;
}

static void measure_field(field_facts *facts, const voxen_field *field, int64_t points)
{
    facts->clouds++;
    for (int64_t i = 0; i < points; i++) {
        const double value = voxen_field_get(field, i), step = value - facts->mean;
        if (!isfinite(value))
            continue;
        facts->mean += step / ++facts->count;
        facts->squares += step * (value - facts->mean);
    }
}

static cli_status look_at(survey *self, const voxen_cloud *cloud, int64_t index)
{
    const char *path = self->set->files.paths[index];
    const int64_t points = voxen_cloud_points(cloud);
    const voxen_field *labels, *field;
    voxen_error error;
    if (labels_find(cloud, &labels, &self->set->how, NULL, &error) != VOXEN_OK)
        return cli_fail("%s: %s", path, error.message);
    double previous = NAN;
    for (int64_t i = 0; self->finds_classes && i < points; i++) {
        const double *position = voxen_cloud_positions(cloud) + i * AXES;
        const double code = voxen_field_get(labels, i);
        if (code == previous || !isfinite(position[0] + position[1] + position[2]))
            continue;
        CLI_TRY(note_code(self, code, path, labels->name));
        previous = code;
    }
    for (field_facts *facts = self->fields; facts < self->fields + self->field_count; facts++) {
        voxen_status status = voxen_cloud_find_field(cloud, &field, facts->name, &error);
        if (status == VOXEN_ERR_ARGUMENT || (status != VOXEN_OK && self->wanted->features))
            return cli_fail("%s: %s; choose fields with --features", path, error.message);
        if (field == labels)
            return cli_misuse("'%s' holds the labels, so it cannot be a feature", field->name);
        if (field)
            measure_field(facts, field, points);
    }
    if (self->plan->model.voxel_size == 0 && points > 1 && self->size_count < DENSITY_CLOUDS &&
        index >= self->size_count * self->set->files.count / DENSITY_CLOUDS) {
        self->sizes[self->size_count] = density_voxel_size(cloud);
        if (self->sizes[self->size_count++] == 0)
            return cli_no_memory();
    }
    return CLI_OK;
}

static cli_status look_at_all(survey *self)
{
    const listing *files = &self->set->files;
    progress bar = progress_start("Surveying", 0, files->count);
    for (int64_t i = 0; i < files->count; i++) {
        voxen_cloud *cloud;
        voxen_error error;
        if (!labels_read_cloud(&cloud, files->paths[i], &self->set->how, &error))
            return cli_fail("%s", error.message);
        cli_status status = look_at(self, cloud, i);
        voxen_cloud_destroy(cloud);
        CLI_TRY(status);
        progress_update(&bar, i + 1, "");
    }
    return CLI_OK;
}

static cli_status choose_voxel_size(survey *self)
{
    if (self->size_count == 0)
        return cli_fail("the clouds have too few points to choose a voxel size from");
    double *sizes = self->sizes;
    qsort(sizes, (size_t)self->size_count, sizeof *sizes, cli_compare_doubles);
    self->plan->model.voxel_size = sizes[self->size_count / 2];
    fprintf(stderr, "Voxel size: %g, from the density of the points (--voxel-size sets another)\n",
            self->plan->model.voxel_size);
    return CLI_OK;
}

static void name_class(const survey *self, voxen_class *class, char name[NAME_SIZE])
{
    const int32_t code = class->codes[0];
    snprintf(name, NAME_SIZE, "class %d", code);
    for (int32_t i = 0; i < self->plan->known_count; i++) {
        const voxen_class *known = &self->plan->known_classes[i];
        if (known->codes[0] == code) {
            snprintf(name, NAME_SIZE, "%s", known->name);
            class->color = known->color;
        }
    }
    char item[NAME_SIZE];
    int32_t named;
    for (const char *list = self->wanted->class_names; next_item(item, &list);)
        if (parse_code(&named, item, '=') && named == code)
            snprintf(name, NAME_SIZE, "%s", strchr(item, '=') + 1);
    class->name = name;
}

static cli_status choose_classes(survey *self)
{
    voxen_model_info *model = &self->plan->model;
    choices *chosen = self->chosen;
    if (self->code_count < 2)
        return cli_fail("the training labels hold %s class; at least two are needed",
                        self->code_count ? "only one" : "no");
    fputs("Classes:", stderr);
    for (int i = 0; i < self->code_count; i++) {
        chosen->classes[i] =
            (voxen_class){NULL, palette[i % COUNT_OF(palette)], 1, &chosen->codes[i]};
        name_class(self, &chosen->classes[i], chosen->names[i]);
        fprintf(stderr, "%s %d", i ? "," : "", chosen->codes[i]);
    }
    for (int32_t i = 0; i < model->ignored_count; i++)
        fprintf(stderr, "%s %d", i ? "," : "; ignoring", model->ignored_codes[i]);
    fputs(" (--ignore leaves codes out, and --classes names them)\n", stderr);
    model->classes = chosen->classes;
    model->class_count = self->code_count;
    return CLI_OK;
}

/* A field counts if every cloud has it and it varies. It is scaled to a deviation of 1. */
static void choose_features(survey *self)
{
    voxen_model_info *model = &self->plan->model;
    voxen_feature *features = self->chosen->features;
    int32_t count = 0;
    features[count++] = (voxen_feature){VOXEN_FEATURE_ONE, .scale = 1};
    for (int i = 0; i < RECIPE_HEIGHTS && self->plan->height_cells[i] > 0; i++)
        features[count++] =
            (voxen_feature){VOXEN_FEATURE_HEIGHT, .scale = 0.5,
                            .cell_size = self->plan->height_cells[i] * model->voxel_size};
    fputs("Features: height above the lowest points nearby", stderr);
    for (const field_facts *facts = self->fields; facts < self->fields + self->field_count;
         facts++) {
        const double scale = 1 / sqrt(facts->squares / facts->count);
        if (facts->clouds < self->set->files.count || !isfinite(scale)) {
            if (facts->clouds > 0 && (self->wanted->features || isfinite(scale)))
                fprintf(stderr, ", not %s (%s)", facts->name,
                        isfinite(scale) ? "some clouds lack it" : "it is constant");
            continue;
        }
        const char *name = memcpy(self->chosen->fields[count], facts->name, NAME_SIZE);
        features[count++] = (voxen_feature){VOXEN_FEATURE_FIELD, name, facts->mean, .scale = scale};
        fprintf(stderr, ", %s", name);
    }
    fputs(" (--features chooses the fields)\n", stderr);
    model->features = features;
    model->feature_count = count;
}

cli_status survey_complete(recipe *plan, choices *chosen, const dataset *set, const wishes *wanted)
{
    survey self = {plan,
                   chosen,
                   set,
                   wanted,
                   .finds_classes = plan->model.class_count == 0,
                   .finds_features = plan->model.feature_count == 0};
    plan->model.label_field = set->how.label_field;
    CLI_TRY(read_wishes(&self));
    if (self.finds_classes || self.finds_features || plan->model.voxel_size == 0)
        CLI_TRY(look_at_all(&self));
    if (self.finds_classes)
        CLI_TRY(choose_classes(&self));
    if (plan->model.voxel_size == 0)
        CLI_TRY(choose_voxel_size(&self));
    if (self.finds_features)
        choose_features(&self);
    return CLI_OK;
}
