#include "writing.h"

#include <math.h>
#include <string.h>
#include <strings.h>

#include "command/interrupts.h"

#define OTHER_CODES "change them with --remap, or name a new field with --label-field"

enum { BLANK_COLOR = 0x454B58, LAS_NOISE = 7, TRIED_POINTS = 2, MAX_NARROW_CODE = 31 };

static const char *const color_fields[] = {"red", "green", "blue"};

/* `sources` has the code by which each class was remapped, if it was. */
static cli_status remap(writing *self, double *sources, const char *item)
{
    int32_t from, to;
    if (!cli_parse_code(&from, item, '=') || !cli_parse_code(&to, strchr(item, '=') + 1, '\0'))
        return cli_misuse("--remap takes codes such as 3=5,4=5, not '%s'", item);
    const int32_t class = labels_class_of(from, self->model);
    if (class < 0)
        return cli_misuse("--remap names %d, which is the code of none of the model's classes",
                          from);
    if (!isnan(sources[class]) && sources[class] != from && self->codes[class] != to)
        return cli_misuse("--remap cannot part %.0f and %d, which are one class of the model",
                          sources[class], from);
    sources[class] = from;
    self->codes[class] = to;
    return CLI_OK;
}

cli_status writing_settle(writing *self, const reading *how, const voxen_model_info *model)
{
    self->how = how;
    self->model = model;
    self->kept_codes = cli_lasting(self->keep.count, sizeof *self->kept_codes);
    self->codes = cli_lasting(model->class_count, sizeof *self->codes);
    double *sources = cli_lasting(model->class_count, sizeof *sources);
    if (!self->kept_codes || !self->codes || !sources)
        return cli_no_memory();
    for (int64_t i = 0; i < self->keep.count; i++)
        if (!cli_parse_code(&self->kept_codes[i], self->keep.items[i], '\0'))
            return cli_misuse("--keep takes codes such as 2,9, not '%s'", self->keep.items[i]);
    for (int32_t i = 0; i < model->class_count; i++)
        self->codes[i] = model->classes[i].codes[0], sources[i] = NAN;
    for (int64_t i = 0; i < self->remap.count; i++)
        CLI_TRY(remap(self, sources, self->remap.items[i]));
    return CLI_OK;
}

bool writing_has_only_labels(const char *path)
{
    return voxen_cloud_can_write(path, NULL) && !voxen_cloud_can_read(path);
}

static bool is_free(const writing *style, double code)
{
    for (int32_t i = 0; i < style->model->class_count; i++)
        if (style->codes[i] == code)
            return false;
    return labels_class_of(code, style->model) < 0;
}

/* The code of a point that has no class. */
static double blank_code(const result_file *self, bool is_outlier)
{
    const voxen_field_type type = self->labels->type;
    const bool is_unsigned = type == VOXEN_FIELD_U8 || type == VOXEN_FIELD_U16 ||
                             type == VOXEN_FIELD_U32 || type == VOXEN_FIELD_U64 ||
                             writing_has_only_labels(self->path);
    if (is_outlier && strcasecmp(self->labels->name, "classification") == 0 &&
        is_free(self->style, LAS_NOISE))
        return LAS_NOISE;
    if (is_free(self->style, 0))
        return 0;
    if (!is_unsigned && is_free(self->style, -1))
        return -1;
    double code = UINT8_MAX;
    while (!is_free(self->style, code))
        code--;
    return code;
}

/* A new field starts from the labels under a usual name, so that points can keep those. */
static bool find_labels(result_file *self, voxen_error *error)
{
    voxen_cloud *cloud = self->item->original;
    const writing *style = self->style;
    const char *name =
        style->how->label_field ? style->how->label_field : style->model->label_field;
    voxen_status status = labels_find(cloud, &self->old_labels, style->how, style->model, error);
    self->labels = self->old_labels;
    if (status == VOXEN_ERR_NOT_FOUND)
        voxen_cloud_find_field(cloud, &self->old_labels, NULL, NULL);
    if (style->keep.count && !self->old_labels)
        return cli_note_error(error, "--keep needs the input's labels: %s", error->message);
    if (writing_has_only_labels(self->path)) {
        name = LABEL_FIELD;
        status = voxen_cloud_find_field(cloud, &self->labels, name, error);
    }
    if (status == VOXEN_ERR_NOT_FOUND)
        status = voxen_cloud_add_field(cloud, &self->labels, name ? name : LABEL_FIELD,
                                       VOXEN_FIELD_I32, error);
    return status == VOXEN_OK;
}

/* Finds or adds a field for fractions. */
static const voxen_field *fraction_field(const result_file *self, const char *name,
                                         voxen_error *error)
{
    voxen_cloud *cloud = self->item->original;
    const voxen_field *field = NULL;
    if (voxen_cloud_find_field(cloud, &field, name, error) != VOXEN_OK &&
        voxen_cloud_add_field(cloud, &field, name, VOXEN_FIELD_F32, error) != VOXEN_OK)
        return NULL;
    if (field->type != VOXEN_FIELD_F32 && field->type != VOXEN_FIELD_F64) {
        cli_set_error(error, "'%s' holds only whole numbers", field->name);
        return NULL;
    }
    if (voxen_cloud_points(cloud) > 0)
        voxen_field_set(field, 0, 0.5); /* A plain array of integers then fails its trial. */
    return field;
}

static const voxen_field *probability_field(const result_file *self, int32_t class,
                                            voxen_error *error)
{
    char name[sizeof PROBABILITY_FIELD "minus_2147483648"];
    const long code = self->style->codes[class];
    snprintf(name, sizeof name, PROBABILITY_FIELD "%s%ld", code < 0 ? "minus_" : "",
             code < 0 ? -code : code);
    return fraction_field(self, name, error);
}

static bool add_colors(result_file *self, voxen_error *error)
{
    voxen_cloud *cloud = self->item->original;
    const voxen_field *field;
    for (int i = 0; i < COUNT_OF(color_fields); i++)
        if (voxen_cloud_find_field(cloud, &field, color_fields[i], error) != VOXEN_ERR_NOT_FOUND)
            return true;
    for (int i = 0; i < COUNT_OF(color_fields); i++)
        if (voxen_cloud_add_field(cloud, &self->colors[i], color_fields[i], VOXEN_FIELD_U8,
                                  error) != VOXEN_OK)
            return false;
    return true;
}

static bool add_fields(result_file *self, voxen_error *error)
{
    const writing *style = self->style;
    if (!find_labels(self, error) ||
        (style->confidence && !(self->confidence = fraction_field(self, CONFIDENCE_FIELD, error))))
        return false;
    for (int32_t i = 0; style->probabilities && i < style->model->class_count; i++)
        if (!probability_field(self, i, error))
            return false;
    return !cli_ends_with(self->path, ".ply") || add_colors(self, error);
}

static cli_status set_label(const result_file *self, int64_t point, double code)
{
    if (voxen_field_set(self->labels, point, code) && voxen_field_get(self->labels, point) == code)
        return CLI_OK;
    return cli_fail("%s: '%s' cannot hold the code %.0f; " OTHER_CODES, self->path,
                    self->labels->name, code);
}

static int64_t tried_points(const result_file *self)
{
    const int64_t all = voxen_cloud_points(self->item->original);
    return all < TRIED_POINTS ? all : TRIED_POINTS;
}

/* Tries the writer with the lowest and the highest code, in the first points. */
static cli_status try_codes(const result_file *self, int64_t points)
{
    const writing *style = self->style;
    double ends[TRIED_POINTS] = {style->codes[0], style->codes[0]};
    for (int32_t i = 0; i <= style->model->class_count; i++) {
        const double code = i < style->model->class_count ? style->codes[i]
                            : self->item->verdict_counts[VOXEN_POINT_OUTLIER]
                                ? blank_code(self, true)
                                : ends[0];
        ends[0] = fmax(ends[0], code), ends[1] = fmin(ends[1], code);
    }
    for (int64_t i = 0; i < points; i++)
        CLI_TRY(set_label(self, i, ends[i]));
    voxen_error error;
    const voxen_status status = voxen_cloud_check_write(self->item->original, self->path, &error);
    if (status == VOXEN_ERR_RANGE && strstr(error.message, self->labels->name))
        return cli_fail("%s, so it cannot take the model's codes; " OTHER_CODES, error.message);
    return status == VOXEN_OK ? CLI_OK : cli_fail("%s", error.message);
}

cli_status result_prepare(result_file *self)
{
    voxen_error error;
    if (!add_fields(self, &error))
        return cli_fail("%s: %s", self->path, error.message);
    const int64_t points = tried_points(self);
    double before[TRIED_POINTS];
    for (int64_t i = 0; i < points; i++)
        before[i] = voxen_field_get(self->labels, i);
    const cli_status status = try_codes(self, points);
    for (int64_t i = 0; i < points; i++)
        voxen_field_set(self->labels, i, before[i]);
    return status;
}

bool writing_has_wide_codes(const writing *self)
{
    for (int32_t i = 0; i < self->model->class_count; i++)
        if (self->codes[i] < 0 || self->codes[i] > MAX_NARROW_CODE)
            return true;
    return false;
}

cli_status writing_check_codes(const writing *self, const char *input, const char *output)
{
    voxen_cloud_options options = self->how->options;
    options.keep_file = options.layout_suffices = true;
    sample item = {0};
    result_file trial = {self, &item, .path = output};
    voxen_error error;
    cli_status status = CLI_OK;
    if (voxen_cloud_read(&item.original, input, &options, &error) == VOXEN_OK &&
        add_fields(&trial, &error))
        status = try_codes(&trial, tried_points(&trial));
    voxen_cloud_destroy(item.original);
    return status;
}

static bool keeps_label(const result_file *self, int64_t point, double code)
{
    const uint8_t verdict = self->item->verdicts[point];
    bool keeps = verdict == VOXEN_POINT_WITHHELD || verdict == VOXEN_POINT_NOISE;
    for (int64_t i = 0; i < self->style->keep.count; i++)
        keeps |= code == self->style->kept_codes[i];
    return keeps && (self->labels == self->old_labels || !isnan(code));
}

/* A point that keeps its label gets no confidence, since the model has not chosen it. */
static cli_status set_labels(result_file *self, const prediction *predicted)
{
    const voxen_model_info *model = self->style->model;
    const double blanks[] = {blank_code(self, false), blank_code(self, true)};
    for (int64_t point = 0; point < voxen_cloud_points(self->item->original); point++) {
        const double old = voxen_field_get(self->old_labels, point);
        const bool keeps = keeps_label(self, point, old);
        const int32_t class = keeps ? labels_class_of(old, model) : predicted->classes[point];
        ++*(keeps ? &self->kept : class < 0 ? &self->unlabelled : &self->labelled);
        if (!keeps || self->labels != self->old_labels)
            CLI_TRY(set_label(self, point,
                              keeps ? old
                              : class < 0
                                  ? blanks[self->item->verdicts[point] == VOXEN_POINT_OUTLIER]
                                  : self->style->codes[class]));
        if (self->confidence)
            voxen_field_set(self->confidence, point, keeps ? 0 : predicted->confidence[point]);
        const uint32_t color = class < 0 ? BLANK_COLOR : model->classes[class].color;
        for (int i = 0; self->colors[0] && i < COUNT_OF(color_fields); i++)
            voxen_field_set(self->colors[i], point,
                            (uint8_t)(color >> 8 * (COUNT_OF(color_fields) - 1 - i)));
    }
    return CLI_OK;
}

/* Classes that are written as the same code share a field. */
static cli_status set_probabilities(const result_file *self, const float *probabilities)
{
    const int32_t classes = self->style->model->class_count, *codes = self->style->codes;
    for (int32_t class = 0; class < classes; class ++) {
        voxen_error error;
        const voxen_field *field = probability_field(self, class, &error);
        if (!field)
            return cli_fail("%s: %s", self->path, error.message);
        for (int64_t point = 0; point < voxen_cloud_points(self->item->original); point++) {
            float sum = 0;
            for (int32_t i = 0; i < classes; i++)
                sum += codes[i] == codes[class] ? probabilities[point * classes + i] : 0;
            voxen_field_set(field, point, sum);
        }
    }
    return CLI_OK;
}

cli_status result_write(result_file *self, const prediction *predicted)
{
    CLI_TRY(set_labels(self, predicted));
    if (self->style->probabilities)
        CLI_TRY(set_probabilities(self, predicted->probabilities));
    voxen_error error;
    interrupts_hold(HOLD_FOR_WRITING);
    const voxen_status status = voxen_cloud_write(self->item->original, self->path, &error);
    interrupts_release();
    return status == VOXEN_OK ? CLI_OK : cli_fail("%s", error.message);
}
