#include "heirs.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_CLOUDS = 8, ENOUGH_POINTS = 1 << 20 };

static double *count_at(const inheritance *self, int32_t heir, int32_t old)
{
    return &self->counts[(int64_t)heir * self->old_count + old];
}

static cli_status count_cloud(inheritance *self, int64_t *points, const predictor *old,
                              const dataset *set, int64_t index)
{
    sample scratch = {0};
    prediction result = {0};
    voxen_error error;
    const sample *item = dataset_get(set, index, &scratch, &error);
    const cli_status status =
        item ? predict_classes(old, &result, item->cloud, set->files.paths[index])
             : cli_fail("%s", error.message);
    for (int64_t i = 0; status == CLI_OK && i < voxen_cloud_points(item->cloud); i++, ++*points)
        if (item->classes[i] >= 0 && result.classes[i] >= 0)
            ++*count_at(self, item->classes[i], result.classes[i]);
    prediction_free(&result);
    sample_free(&scratch);
    return status;
}

/* A kept class has one ancestor. A shared code counts as a point, in case those clouds lack it. */
static void relate_codes(inheritance *self, const voxen_model_info *old,
                         const voxen_model_info *model)
{
    for (int32_t i = 0; i < old->class_count; i++) {
        const int32_t heir = labels_class_of(old->classes[i].codes[0], model);
        if (heir < 0 || self->is_kept[heir])
            continue;
        const voxen_class *own = &model->classes[heir];
        self->is_kept[heir] = strcmp(own->name, old->classes[i].name) == 0 &&
                              own->code_count == old->classes[i].code_count;
        for (int32_t other = 0; self->is_kept[heir] && other < self->old_count; other++)
            *count_at(self, heir, other) *= other == i;
        ++*count_at(self, heir, i);
    }
}

cli_status inheritance_find(inheritance *self, const predictor *old, const dataset *set)
{
    self->new_count = set->model->class_count;
    self->old_count = old->info->class_count;
    self->counts =
        cli_array((int64_t)self->new_count * (self->old_count + 1), sizeof *self->counts);
    if (!self->counts)
        return cli_no_memory();
    self->is_kept = (bool *)count_at(self, self->new_count, 0);
    for (int64_t i = 0, points = 0; i < set->files.count && points < ENOUGH_POINTS;
         i += set->files.count / MAX_CLOUDS + 1)
        CLI_TRY(count_cloud(self, &points, old, set, i));
    relate_codes(self, old->info, set->model);
    return CLI_OK;
}

static float *element(const voxen_matrix *matrix, bool by_row, int64_t class, int64_t index)
{
    return (float *)matrix->data +
           (by_row ? class * matrix->cols + index : index * matrix->cols + class);
}

static double points_of_heir(const inheritance *self, int32_t heir)
{
    double sum = 0;
    for (int32_t old = 0; old < self->old_count; old++)
        sum += *count_at(self, heir, old);
    return sum;
}

static double points_of_old(const inheritance *self, int32_t old)
{
    double sum = 0;
    for (int32_t heir = 0; heir < self->new_count; heir++)
        sum += *count_at(self, heir, old);
    return sum;
}

/* The score wanted is ln(sum over old of P(heir | old) exp(old's score)). Jensen's inequality with
 * the weights P(old | heir) gives a linear form below it, which a layer can hold. */
void inheritance_apply(const inheritance *self, const voxen_matrix *fresh, const voxen_matrix *old,
                       bool by_row, bool is_bias)
{
    for (int32_t heir = 0; heir < self->new_count; heir++) {
        const double points = points_of_heir(self, heir);
        for (int64_t i = 0; points > 0 && i < (by_row ? fresh->cols : fresh->rows); i++) {
            double sum = 0;
            for (int32_t each = 0; each < self->old_count; each++) {
                const double weight = *count_at(self, heir, each) / points;
                const bool shifts = is_bias && weight > 0 && !self->is_kept[heir];
                sum += weight * (*element(old, by_row, each, i) +
                                 (shifts ? log(points / points_of_old(self, each)) : 0));
            }
            *element(fresh, by_row, heir, i) = (float)sum;
        }
    }
}
