#include "scores.h"

#include <inttypes.h>
#include <stdlib.h>

#include "progress.h"

enum { SAMPLED_POINTS = 1 << 20 };

/* Points without a class count nowhere. */
typedef struct class_tally {
    int64_t truth, predicted, both;
} class_tally;

static double iou_of(const class_tally *tally)
{
    return 100.0 * (double)tally->both / (double)(tally->truth + tally->predicted - tally->both);
}

static summary summarise(const class_tally *tallies, int32_t classes)
{
    summary all = {0};
    int64_t correct = 0;
    for (int32_t i = 0; i < classes; i++) {
        if (!tallies[i].truth)
            continue;
        all.points += tallies[i].truth;
        all.present++;
        all.miou += iou_of(&tallies[i]);
        correct += tallies[i].both;
    }
    if (all.present) {
        all.accuracy = 100.0 * (double)correct / (double)all.points;
        all.miou /= all.present;
    }
    return all;
}

static cli_status tally_cloud(const predictor *predict, class_tally *tallies, int64_t *unknown,
                              const dataset *set, int64_t index)
{
    sample scratch = {0};
    prediction result = {0};
    voxen_error error;
    const sample *item = dataset_get(set, index, &scratch, &error);
    cli_status status =
        item ? predict_classes(predict, &result, item->cloud, false, set->files.paths[index])
             : cli_fail("%s", error.message);
    for (int64_t i = 0; status == CLI_OK && i < voxen_cloud_points(item->cloud); i++) {
        const int32_t truth = item->classes[i], predicted = result.classes[i];
        *unknown += truth == UNKNOWN_CLASS;
        if (truth < 0 || predicted < 0)
            continue;
        tallies[truth].truth++;
        tallies[predicted].predicted++;
        tallies[truth].both += truth == predicted;
    }
    prediction_free(&result);
    sample_free(&scratch);
    return status;
}

static cli_status tally_all(const predictor *predict, class_tally *tallies, const dataset *set)
{
    int64_t unknown = 0;
    progress bar = progress_start("Scoring", 0, set->files.count);
    for (int64_t i = 0; i < set->files.count; i++) {
        CLI_TRY(tally_cloud(predict, tallies, &unknown, set, i));
        progress_update(&bar, i + 1, "");
    }
    if (unknown)
        fprintf(stderr,
                "%" PRId64 " points have a code that the model does not know, and are not scored\n",
                unknown);
    return CLI_OK;
}

cli_status sample_scores(const predictor *predict, summary *all, const dataset *set)
{
    class_tally *tallies = cli_array(predict->info->class_count, sizeof *tallies);
    if (!tallies)
        return cli_no_memory();
    cli_status status = CLI_OK;
    int64_t unknown = 0;
    for (int64_t i = 0; status == CLI_OK && i < set->files.count;
         i += set->points / SAMPLED_POINTS + 1)
        status = tally_cloud(predict, tallies, &unknown, set, i);
    *all = summarise(tallies, predict->info->class_count);
    free(tallies);
    return status;
}

static void print_table(const voxen_model_info *info, const class_tally *tallies, summary all)
{
    printf("\n%-20s %12s %7s\n", "Class", "Points", "IoU");
    for (int32_t i = 0; i < info->class_count; i++) {
        printf("%-20s %12" PRId64, info->classes[i].name, tallies[i].truth);
        if (tallies[i].truth)
            printf(" %6.1f%%\n", iou_of(&tallies[i]));
        else
            printf(" %7s\n", "-");
    }
    printf("\nAccuracy %.1f%% on %" PRId64 " points, mIoU %.1f%% over %d classes\n", all.accuracy,
           all.points, all.miou, all.present);
}

static cli_status print_json(const voxen_model_info *info, const class_tally *tallies, summary all,
                             json_t *extra)
{
    json_t *classes = json_array();
    bool failed = false;
    for (int32_t i = 0; i < info->class_count; i++) {
        json_t *iou = tallies[i].truth ? json_real(iou_of(&tallies[i])) : json_null();
        failed |= json_array_append_new(
                      classes, json_pack("{ss sI so}", "name", info->classes[i].name, "points",
                                         (json_int_t)tallies[i].truth, "iou", iou)) != 0;
    }
    json_t *result = json_pack("{sf sf sI so}", "accuracy", all.accuracy, "miou", all.miou,
                               "points", (json_int_t)all.points, "classes", classes);
    if (failed || (extra && json_object_update(result, extra) != 0)) {
        json_decref(result);
        return cli_no_memory();
    }
    return cli_print_json(result);
}

static cli_status print_scores(const voxen_model_info *info, const class_tally *tallies, bool json,
                               json_t *extra)
{
    summary all = summarise(tallies, info->class_count);
    if (!all.points)
        return cli_fail("no point has the label of a class, so there is nothing to score");
    if (json)
        return print_json(info, tallies, all, extra);
    print_table(info, tallies, all);
    return CLI_OK;
}

cli_status report_scores(const predictor *predict, const dataset *set, bool json, json_t *extra)
{
    const voxen_model_info *info = predict->info;
    class_tally *tallies = cli_array(info->class_count, sizeof *tallies);
    cli_status status = tallies ? tally_all(predict, tallies, set) : cli_no_memory();
    if (status == CLI_OK)
        status = print_scores(info, tallies, json, extra);
    free(tallies);
    json_decref(extra);
    return status;
}
