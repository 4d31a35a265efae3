#include "survey.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "classes.h"
#include "data/profile.h"
#include "data/progress.h"

enum { PROBED_CLOUDS = 5, MAX_FEATURES = 64, MAX_FIELDS = MAX_FEATURES - 1 - RECIPE_HEIGHTS };

static const char *usual_features[] = {
    "intensity", "red", "green", "blue", "nir", "return_number", "number_of_returns"};

typedef struct field_facts {
    const char *name;
    int64_t clouds; /* That have it. */
    double count, mean, squares;
} field_facts;

typedef struct survey {
    recipe *plan;
    const dataset *set;
    const wishes *wanted;
    bool finds_classes, finds_features, finds_size;
    class_finder classes;
    voxen_feature *features;
    int field_count, probe_count;
    field_facts fields[MAX_FIELDS];
    double file_unit; /* The first that a cloud declares. */
    double sizes[PROBED_CLOUDS];
} survey;

static bool is_listed(const survey *self, const char *name)
{
    for (int i = 0; i < self->field_count; i++)
        if (strcmp(self->fields[i].name, name) == 0)
            return true;
    return false;
}

static cli_status list_fields(survey *self)
{
    const cli_list usual = {COUNT_OF(usual_features), usual_features};
    const cli_list *names = self->wanted->features.count ? &self->wanted->features : &usual;
    if (!self->finds_features && names != &usual)
        return self->plan->is_tuning
                   ? cli_misuse("--features cannot change those of the model given with --init")
                   : cli_misuse("the preset %s has its own features", self->plan->name);
    for (int64_t i = 0; self->finds_features && i < names->count; i++) {
        if (strcmp(names->items[i], "none") == 0 || is_listed(self, names->items[i]))
            continue;
        if (self->field_count == MAX_FIELDS)
            return cli_misuse("--features takes at most %d fields", MAX_FIELDS);
        self->fields[self->field_count++].name = names->items[i];
    }
    return CLI_OK;
}

/* With no model to match, a field is stretched onto the range that it has in the first cloud. */
static cli_status aim_rescalings(const survey *self, const sample *item, const char *path)
{
    const reading *how = &self->set->how;
    for (rescaling *rule = how->rescalings; rule < how->rescalings + how->rescale.count; rule++) {
        const voxen_field *field;
        voxen_error error;
        if (voxen_cloud_find_field(item->original, &field, rule->field, &error) != VOXEN_OK)
            return cli_fail("%s: cannot rescale: %s", path, error.message);
        if (!(rule->target.low < rule->target.high))
            rule->target = profile_range(item, field);
    }
    return CLI_OK;
}

static cli_status probe(survey *self, sample *item, const char *path)
{
    const voxen_model_info unit_only = {sizeof unit_only, .unit = self->file_unit};
    voxen_error error;
    if (!sample_adapt(item, &self->set->how, &unit_only, &error))
        return cli_fail("%s: %s", path, error.message);
    if (voxen_cloud_points(item->cloud) < 2)
        return CLI_OK;
    CLI_TRY(aim_rescalings(self, item, path));
    const double size = self->finds_size ? density_voxel_size(item) : 1;
    self->sizes[self->probe_count++] = size;
    return size > 0 ? CLI_OK : cli_no_memory();
}

typedef cli_status cloud_visitor(survey *self, sample *item, const char *path);

/* Screens the cloud for the model as far as that is settled. */
static cli_status visit_cloud(survey *self, int64_t index, cloud_visitor *visit)
{
    const char *path = self->set->files.paths[index];
    voxen_cloud *cloud;
    voxen_error error;
    if (!reading_open(&cloud, path, &self->set->how, &error))
        return cli_fail("%s", error.message);
    if (self->file_unit == 0)
        self->file_unit = voxen_cloud_get_source(cloud)->horizontal_unit;
    voxen_model_info model = self->plan->model;
    model.unit = model.unit > 0 ? model.unit : self->file_unit;
    if (self->finds_classes)
        model.classes = &self->classes.meant,
        model.class_count = self->classes.meant.code_count > 0;
    if (visit == probe)
        model.voxel_size = 0, model.feature_count = 0;
    sample item = {0};
    const cli_status status = sample_screen(&item, cloud, &model, &error)
                                  ? visit(self, &item, path)
                                  : cli_fail("%s: %s", path, error.message);
    sample_free(&item);
    return status;
}

static cli_status probe_a_few(survey *self)
{
    const int64_t count = self->set->files.count;
    for (int64_t i = 0; i < count && self->probe_count < PROBED_CLOUDS; i++)
        if (i >= self->probe_count * count / PROBED_CLOUDS)
            CLI_TRY(visit_cloud(self, i, probe));
    return CLI_OK;
}

/* A model whose features are lengths keeps its unit, and any other takes that of the files. */
static cli_status choose_voxel_size(survey *self)
{
    voxen_model_info *model = &self->plan->model;
    const double given = self->wanted->voxel_size, file_unit = self->file_unit;
    const bool is_tuning = self->plan->is_tuning;
    if (!is_tuning && (!self->finds_features || (model->voxel_size > 0 && given == 0)))
        model->unit = 1;
    const double file_to_model = file_unit > 0 && model->unit > 0 ? file_unit / model->unit : 1;
    if (is_tuning && given > 0 && fabs(given * file_to_model / model->voxel_size - 1) > 1e-3)
        return cli_misuse("--voxel-size cannot change that of the model given with --init, %g",
                          model->voxel_size / file_to_model);
    if (is_tuning && model->unit == 0 && file_unit > 0 && file_unit != 1)
        cli_warn(
            "the clouds are in %s, not metres. The model given with --init records no unit, so "
            "it gets their coordinates unchanged",
            unit_text(file_unit));
    if (!is_tuning && given > 0) {
        model->voxel_size = given * file_to_model;
    } else if (self->finds_size) {
        if (self->probe_count == 0)
            return cli_fail("the clouds have too few points to choose a voxel size from");
        qsort(self->sizes, (size_t)self->probe_count, sizeof *self->sizes, cli_compare_doubles);
        model->voxel_size = self->sizes[self->probe_count / 2];
        fprintf(stderr,
                "Voxel size: %g, from the density of the points (--voxel-size sets another)\n",
                model->voxel_size);
    } else if (self->finds_features && file_unit > 0) {
        model->voxel_size /= file_unit;
        model->unit = file_unit;
    }
    return CLI_OK;
}

static cli_status add_heights(survey *self)
{
    voxen_model_info *model = &self->plan->model;
    model->features = self->features = cli_lasting(MAX_FEATURES, sizeof *self->features);
    if (!self->features)
        return cli_no_memory();
    self->features[model->feature_count++] = (voxen_feature){VOXEN_FEATURE_ONE, .scale = 1};
    for (int i = 0; i < RECIPE_HEIGHTS && self->plan->height_cells[i] > 0; i++)
        self->features[model->feature_count++] =
            (voxen_feature){VOXEN_FEATURE_HEIGHT, .scale = 0.5,
                            .cell_size = self->plan->height_cells[i] * model->voxel_size};
    return CLI_OK;
}

static void measure_field(field_facts *facts, const sample *item, const voxen_field *field,
                          field_map map)
{
    facts->clouds++;
    for (int64_t i = 0, points = voxen_cloud_points(item->original); i < points; i++) {
        if (item->verdicts[i] != VOXEN_POINT_USED || !voxen_field_has_data(field, i))
            continue;
        const double value = voxen_field_get(field, i) * map.gain + map.shift;
        const double step = value - facts->mean;
        facts->mean += step / ++facts->count;
        facts->squares += step * (value - facts->mean);
    }
}

static cli_status look_at(survey *self, sample *item, const char *path)
{
    const voxen_cloud *cloud = item->original;
    const reading *how = &self->set->how;
    const voxen_field *labels, *field;
    voxen_error error;
    if (labels_find(cloud, &labels, how, &self->plan->model, &error) != VOXEN_OK)
        return cli_fail("%s: %s", path, error.message);
    double previous = NAN;
    for (int64_t i = 0; self->finds_classes && i < voxen_cloud_points(cloud); i++) {
        const double code = voxen_field_get(labels, i);
        if (code == previous || item->verdicts[i] != VOXEN_POINT_USED ||
            !voxen_field_has_data(labels, i))
            continue;
        CLI_TRY(classes_note(&self->classes, code, path, labels->name));
        previous = code;
    }
    for (field_facts *facts = self->fields; facts < self->fields + self->field_count; facts++) {
        const voxen_status status = voxen_cloud_find_field(cloud, &field, facts->name, &error);
        if (status != VOXEN_OK && (status != VOXEN_ERR_NOT_FOUND || self->wanted->features.count))
            return cli_fail("%s: %s; choose fields with --features", path, error.message);
        if (field == labels)
            return cli_misuse("'%s' holds the labels, so it cannot be a feature", field->name);
        if (field)
            measure_field(facts, item, field, sample_map_field(item, field, how));
    }
    return CLI_OK;
}

static cli_status look_at_all(survey *self)
{
    progress bar = progress_start("Surveying", 0, self->set->files.count);
    for (int64_t i = 0; i < self->set->files.count; i++) {
        CLI_TRY(visit_cloud(self, i, look_at));
        progress_update(&bar, i + 1, "");
    }
    return CLI_OK;
}

/* A field counts if every cloud has it and it varies. It is scaled to a deviation of 1. */
static void add_fields(survey *self)
{
    fputs("Features: height above the lowest points nearby", stderr);
    for (const field_facts *facts = self->fields; facts < self->fields + self->field_count;
         facts++) {
        const double scale = 1 / sqrt(facts->squares / facts->count);
        if (facts->clouds < self->set->files.count || !isfinite(scale)) {
            if (facts->clouds > 0 && (self->wanted->features.count || isfinite(scale)))
                cli_print(stderr, ", not %s (%s)", facts->name,
                          isfinite(scale) ? "some clouds lack it" : "it is constant");
            continue;
        }
        self->features[self->plan->model.feature_count++] =
            (voxen_feature){VOXEN_FEATURE_FIELD, facts->name, facts->mean, .scale = scale};
        cli_print(stderr, ", %s", facts->name);
    }
    fputs(" (--features chooses the fields)\n", stderr);
}

static void settle_unit(const survey *self)
{
    voxen_model_info *model = &self->plan->model;
    model->unit = model->unit > 0 ? model->unit : self->file_unit;
    if (self->file_unit > 0)
        fprintf(stderr, "Unit: %s\n", unit_text(model->unit));
    else
        fprintf(stderr, "Unit: %s, since the clouds declare none (--units gives it)\n",
                model->unit > 0 ? unit_text(model->unit) : "unknown");
}

cli_status survey_complete(recipe *plan, const dataset *set, const wishes *wanted)
{
    voxen_model_info *model = &plan->model;
    survey self = {plan,
                   set,
                   wanted,
                   .finds_classes = model->class_count == 0,
                   .finds_features = model->feature_count == 0,
                   .finds_size = model->voxel_size == 0 && wanted->voxel_size == 0};
    if (set->how.label_field)
        model->label_field = set->how.label_field;
    CLI_TRY(classes_start(&self.classes, plan, wanted));
    CLI_TRY(list_fields(&self));
    CLI_TRY(probe_a_few(&self));
    CLI_TRY(choose_voxel_size(&self));
    if (self.finds_features)
        CLI_TRY(add_heights(&self));
    if (self.finds_classes || self.finds_features)
        CLI_TRY(look_at_all(&self));
    settle_unit(&self);
    if (self.finds_classes)
        CLI_TRY(classes_choose(&self.classes));
    if (self.finds_features)
        add_fields(&self);
    return CLI_OK;
}
