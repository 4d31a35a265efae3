#include "confusion.h"

#include <inttypes.h>
#include <math.h>

enum { NAME_WIDTH = 20, MIN_CELL_WIDTH = 6 };
enum { IOU, PRECISION, RECALL, SCORES };

/* A score is NaN if nothing was there to get right. */
typedef struct class_scores {
    int64_t truth, both;
    double scores[SCORES];
} class_scores;

static int64_t count_at(const confusion *self, int32_t truth, int32_t predicted)
{
    return self->counts[(int64_t)truth * self->model->class_count + predicted];
}

static double percent(int64_t part, int64_t whole)
{
    return whole ? 100.0 * (double)part / (double)whole : NAN;
}

static class_scores score_class(const confusion *self, int32_t class)
{
    int64_t truth = 0, predicted = 0;
    for (int32_t other = 0; other < self->model->class_count; other++) {
        truth += count_at(self, class, other);
        predicted += count_at(self, other, class);
    }
    const int64_t both = count_at(self, class, class);
    return (class_scores){truth,
                          both,
                          {percent(both, truth ? truth + predicted - both : 0),
                           percent(both, predicted), percent(both, truth)}};
}

summary confusion_summarise(const confusion *self)
{
    summary all = {0};
    int64_t correct = 0;
    for (int32_t i = 0; i < self->model->class_count; i++) {
        const class_scores own = score_class(self, i);
        all.points += own.truth;
        all.present += own.truth > 0;
        all.miou += own.truth ? own.scores[IOU] : 0;
        correct += own.both;
    }
    if (all.present) {
        all.accuracy = percent(correct, all.points);
        all.miou /= all.present;
    }
    return all;
}

/* Pads by letters, of which UTF-8 has fewer than bytes. */
static void print_name(const char *name)
{
    int letters = 0;
    for (const char *at = name; *at; at++)
        letters += (unsigned char)*at >> 6 != 2;
    cli_print(stdout, "%s%*s", name, letters < NAME_WIDTH ? NAME_WIDTH - letters : 0, "");
}

static bool occurs(const confusion *self, int32_t class)
{
    const class_scores own = score_class(self, class);
    return own.truth || !isnan(own.scores[PRECISION]);
}

static void print_matrix(const confusion *self, int64_t points)
{
    const voxen_model_info *model = self->model;
    const int width = (int)fmax(snprintf(NULL, 0, "%" PRId64, points), MIN_CELL_WIDTH);
    printf("\nConfusion, in points: a row for each true class, a column for each predicted code\n"
           "%-*s",
           NAME_WIDTH, "");
    for (int32_t column = 0; column < model->class_count; column++)
        if (occurs(self, column))
            printf(" %*d", width, model->classes[column].codes[0]);
    putchar('\n');
    for (int32_t row = 0; row < model->class_count; row++) {
        if (!score_class(self, row).truth)
            continue;
        print_name(model->classes[row].name);
        for (int32_t column = 0; column < model->class_count; column++)
            if (occurs(self, column))
                printf(" %*" PRId64, width, count_at(self, row, column));
        putchar('\n');
    }
}

void confusion_print(const confusion *self)
{
    printf("\n%-*s %12s %7s %10s %10s %6s\n", NAME_WIDTH, "Class", "Points", "IoU", "Precision",
           "Recall", "Code");
    for (int32_t i = 0; i < self->model->class_count; i++) {
        const class_scores own = score_class(self, i);
        print_name(self->model->classes[i].name);
        printf(" %12" PRId64, own.truth);
        for (int score = 0; score < SCORES; score++) {
            const int width = score == IOU ? 7 : 10;
            if (isnan(own.scores[score]))
                printf(" %*s", width, "-");
            else
                printf(" %*.1f%%", width - 1, own.scores[score]);
        }
        printf(" %6d\n", self->model->classes[i].codes[0]);
    }
    const summary all = confusion_summarise(self);
    print_matrix(self, all.points);
    printf("\nAccuracy %.1f%% on %" PRId64 " points, mIoU %.1f%% over %d classes\n", all.accuracy,
           all.points, all.miou, all.present);
}

static json_t *score_to_json(double score)
{
    return isnan(score) ? json_null() : json_real(score);
}

json_t *summary_to_json(summary all)
{
    return json_pack("{so so sI}", "accuracy", score_to_json(all.points ? all.accuracy : NAN),
                     "miou", score_to_json(all.points ? all.miou : NAN), "points",
                     (json_int_t)all.points);
}

json_t *confusion_to_json(const confusion *self)
{
    json_t *result = summary_to_json(confusion_summarise(self));
    json_t *classes = json_array(), *rows = json_array();
    int failed = 0;
    for (int32_t i = 0; i < self->model->class_count; i++) {
        const voxen_class *class = &self->model->classes[i];
        const class_scores own = score_class(self, i);
        failed |= json_array_append_new(
            classes,
            json_pack("{ss si sI so so so}", "name", class->name, "code", class->codes[0], "points",
                      (json_int_t)own.truth, "iou", score_to_json(own.scores[IOU]), "precision",
                      score_to_json(own.scores[PRECISION]), "recall",
                      score_to_json(own.scores[RECALL])));
        json_t *row = json_array();
        for (int32_t j = 0; j < self->model->class_count; j++)
            failed |= json_array_append_new(row, json_integer(count_at(self, i, j)));
        failed |= json_array_append_new(rows, row);
    }
    failed |= json_object_set_new(result, "classes", classes);
    failed |= json_object_set_new(result, "confusion", rows);
    if (!failed)
        return result;
    json_decref(result);
    return NULL;
}
