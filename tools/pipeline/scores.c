#include "scores.h"

#include <inttypes.h>
#include <stdlib.h>

#include "progress.h"

/* Points with an ignored label count nowhere. */
typedef struct class_tally {
    int64_t truth, predicted, both;
} class_tally;

typedef struct summary {
    int64_t points;
    int present; /* Classes that occur in the truth. */
    double accuracy, miou;
} summary;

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

static cli_status tally_cloud(voxen_context *ctx, voxen_model *model, class_tally *tallies,
                              const sample *item, const char *path)
{
    int32_t *predicted;
    CLI_TRY(predict_classes(ctx, model, &predicted, item->cloud, path));
    for (int64_t i = 0; i < voxen_cloud_points(item->cloud); i++) {
        int32_t truth = item->classes[i];
        if (truth == IGNORED_CLASS)
            continue;
        tallies[truth].truth++;
        tallies[predicted[i]].predicted++;
        tallies[truth].both += truth == predicted[i];
    }
    free(predicted);
    return CLI_OK;
}

static cli_status tally_all(voxen_context *ctx, voxen_model *model, class_tally *tallies,
                            const dataset *set)
{
    progress bar = progress_start("Scoring", 0, set->count);
    for (int64_t i = 0; i < set->count; i++) {
        sample scratch = {0};
        voxen_error error;
        const sample *item = dataset_get(set, i, &scratch, &error);
        cli_status status = item ? tally_cloud(ctx, model, tallies, item, set->entries[i].path)
                                 : cli_fail("%s", error.message);
        sample_free(&scratch);
        CLI_TRY(status);
        progress_update(&bar, i + 1, "");
    }
    return CLI_OK;
}

static void print_table(const voxen_model_info *info, const class_tally *tallies, summary all)
{
    printf("\n%-16s %12s %7s\n", "Class", "Points", "IoU");
    for (int32_t i = 0; i < info->class_count; i++) {
        printf("%-16s %12" PRId64, info->classes[i].name, tallies[i].truth);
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

cli_status report_scores(voxen_context *ctx, voxen_model *model, const dataset *set, bool json,
                         json_t *extra)
{
    const voxen_model_info *info = voxen_model_get_info(model);
    class_tally *tallies = cli_array(info->class_count, sizeof *tallies);
    cli_status status = tallies ? tally_all(ctx, model, tallies, set) : cli_no_memory();
    if (status == CLI_OK)
        status = print_scores(info, tallies, json, extra);
    free(tallies);
    json_decref(extra);
    return status;
}
