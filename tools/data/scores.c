#include "scores.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "profile.h"
#include "progress.h"

enum { SAMPLED_POINTS = 1 << 20 };

typedef struct scoring {
    const predictor *predict;
    const dataset *set;
    confusion all, latest;
    int64_t unknown, left_out, failures;
} scoring;

static cli_status start(scoring *self, const predictor *predict, const dataset *set)
{
    const int64_t cells = (int64_t)predict->info->class_count * predict->info->class_count;
    int64_t *counts = cli_array(2 * cells, sizeof *counts);
    if (!counts)
        return cli_no_memory();
    *self =
        (scoring){predict, set, {predict->info, counts}, .latest = {predict->info, counts + cells}};
    return CLI_OK;
}

static cli_status tally(scoring *self, const sample *item, const char *path)
{
    const int64_t classes = self->predict->info->class_count;
    const bool was_checked_on_loading = self->set->profiles;
    if (!was_checked_on_loading)
        CLI_TRY(warn_of_sample(item, self->predict->info, path));
    prediction result = {0};
    const cli_status status = predict_classes(self->predict, &result, item->cloud, path);
    memset(self->latest.counts, 0, (size_t)(classes * classes) * sizeof *self->latest.counts);
    for (int64_t i = 0; status == CLI_OK && i < voxen_cloud_points(item->cloud); i++) {
        const int32_t truth = item->classes[i], predicted = result.classes[i];
        self->unknown += truth == UNKNOWN_CLASS;
        self->left_out += predicted < 0;
        if (truth < 0 || predicted < 0)
            continue;
        self->all.counts[truth * classes + predicted]++;
        self->latest.counts[truth * classes + predicted]++;
    }
    prediction_free(&result);
    return status;
}

static cli_status score_cloud(scoring *self, int64_t index)
{
    sample scratch = {0};
    voxen_error error;
    const sample *item = dataset_get(self->set, index, &scratch, &error);
    const cli_status status =
        item ? tally(self, item, self->set->files.paths[index]) : cli_fail("%s", error.message);
    sample_free(&scratch);
    return status;
}

cli_status sample_scores(const predictor *predict, summary *all, const dataset *set)
{
    scoring self;
    CLI_TRY(start(&self, predict, set));
    cli_status status = CLI_OK;
    for (int64_t i = 0; status == CLI_OK && i < set->files.count;
         i += set->points / SAMPLED_POINTS + 1)
        status = score_cloud(&self, i);
    *all = confusion_summarise(&self.all);
    free(self.all.counts);
    return status;
}

static void score_all(scoring *self, json_t *reports)
{
    const listing *files = &self->set->files;
    progress bar = progress_start("Scoring", 0, files->count);
    for (int64_t i = 0; i < files->count; i++) {
        json_t *report = listing_start_report(reports, files->paths[i]);
        const bool is_scored = score_cloud(self, i) == CLI_OK;
        if (is_scored && report)
            json_object_update_new(report, summary_to_json(confusion_summarise(&self->latest)));
        listing_end_report(report, is_scored ? "scored" : "failed");
        self->failures += !is_scored;
        progress_update(&bar, i + 1, "");
    }
    if (self->unknown)
        fprintf(stderr,
                "%" PRId64 " points have a code that the model does not know, and are not scored\n",
                self->unknown);
    if (self->left_out)
        fprintf(stderr, "%" PRId64 " points are left out, and are not scored\n", self->left_out);
}

static cli_status print_scores(scoring *self, json_t *reports, json_t *extra)
{
    const listing *files = &self->set->files;
    const bool has_points = confusion_summarise(&self->all).points > 0;
    if (reports) {
        json_t *result = confusion_to_json(&self->all);
        json_object_update(result, extra);
        json_object_set_new(result, "failed", json_integer(self->failures));
        CLI_TRY(cli_print_json(listing_add_reports(result, reports, files)));
    } else if (has_points) {
        confusion_print(&self->all);
    }
    if (self->failures && files->count > 1)
        cli_complain("%" PRId64 " of %" PRId64 " files failed, and are not in the scores",
                     self->failures, files->count);
    if (self->failures)
        return CLI_FAILED;
    return has_points ? CLI_OK
                      : cli_fail("no point has the label of a class, so there is nothing to score");
}

cli_status report_scores(const predictor *predict, const dataset *set, bool json, json_t *extra)
{
    scoring self = {0};
    json_t *reports = json ? json_array() : NULL;
    cli_status status = json && !reports ? cli_no_memory() : start(&self, predict, set);
    if (status == CLI_OK) {
        score_all(&self, reports);
        status = print_scores(&self, reports, extra);
    }
    free(self.all.counts);
    json_decref(reports);
    json_decref(extra);
    return status;
}
