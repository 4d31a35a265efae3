/* voxen segment */
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "command/picture/figure.h"
#include "commands.h"
#include "data/destinations.h"
#include "data/neighbours.h"
#include "data/profile.h"
#include "data/progress.h"
#include "data/reader.h"
#include "data/writing.h"

typedef struct segment_job {
    destinations files;
    reading how;
    writing style;
    cli_device device;
    bool sees_neighbours, skips_done, json;

    predictor predict;
    voxen_model *model;
    neighbourhood *around;
    reader ahead;
    bool *is_done;   /* Per input. */
    json_t *reports; /* With --json. */
    bool is_cancelled;
    int64_t labelled, kept, unlabelled, skipped, failures;
} segment_job;

/* All that one file makes. */
typedef struct file_job {
    int64_t index;
    sample item;
    voxen_cloud *joined, *with_label_file;
    prediction predicted;
    result_file result;
} file_job;

static cli_status parse(segment_job *job, int argc, char **argv)
{
    destinations *files = &job->files;
    writing *style = &job->style;
    const cli_option options[] = {
        {"MODEL", NULL, "a model from 'voxen train'", .text = &files->model_path},
        {"INPUT", NULL, "clouds, or folders of them at any depth", .paths = &files->operands},
        {"--out", "PATH", "the labelled cloud, or a folder for several", .required = true,
         .text = &files->output},
        {"--inputs", "FILE", "a list of more inputs, one on each line",
         .paths = &files->list_files},
        {"--format", "ENDING", "of a folder's results (default: each file's own)",
         .text = &files->format},
        {"--keep", "CODES", "points of these classes keep them, such as 2,9", .list = &style->keep},
        {"--remap", "CODES", "write other codes for classes, such as 3=5,4=5",
         .list = &style->remap},
        {"--confidence", NULL, "add the field " CONFIDENCE_FIELD ", from 0 to 1",
         .flag = &style->confidence},
        {"--probabilities", NULL, "add a field " PROBABILITY_FIELD "CODE for each class",
         .flag = &style->probabilities},
        {"--png", "FILE", "a picture, with the true labels if INPUT has them",
         .text = &files->picture},
        {"--neighbours", NULL, "the inputs are tiles, and see each other's edges",
         .flag = &job->sees_neighbours},
        {"--shard", "I/N", "label only part I of N of the inputs, from 0", .text = &files->shard},
        {"--skip-done", NULL, "leave results that exist as they are", .flag = &job->skips_done},
        READING_OPTIONS(&job->how),
        RESCALE_OPTION(&job->how),
        TILING_OPTIONS(&job->predict),
    };
    cli_syntax syntax = {
        "Labels every point of each cloud. A result is a copy of its input with the labels\n"
        "replaced or added. It has the input's format, or is PLY (.ply), or holds only\n"
        "the labels (.label). Withheld points and noise keep their class. A cloud that is\n"
        "too large is worked on in tiles.",
        options, COUNT_OF(options), &job->json, &job->device};
    CLI_TRY(cli_parse(&syntax, argc, argv));
    files->has_fractions = style->confidence || style->probabilities;
    CLI_TRY(reading_settle(&job->how));
    job->how.options.label_file = style->keep.count > 0;
    return CLI_OK;
}

/* Unless points keep theirs, a scan's labels are read only here: they must not reach the result. */
static cli_status find_truth(const segment_job *job, file_job *file)
{
    const char *input = job->files.inputs.paths[file->index];
    voxen_error error;
    reading how = job->how;
    how.options.label_file = true;
    if (cli_ends_with(input, ".bin") && !reading_open(&file->with_label_file, input, &how, &error))
        return cli_fail("%s", error.message);
    const voxen_cloud *labelled =
        file->with_label_file ? file->with_label_file : file->item.original;
    if (voxen_cloud_points(labelled) == voxen_cloud_points(file->item.original))
        sample_classify(&file->item, labelled, &how, job->predict.info, &error);
    return CLI_OK;
}

static cli_status draw(const segment_job *job, const file_job *file)
{
    const sample *item = &file->item;
    bool has_truth = false;
    for (int64_t i = 0; item->classes && i < voxen_cloud_points(item->cloud); i++)
        has_truth |= item->classes[i] >= 0;
    const figure content = {item->cloud, job->predict.info, file->predicted.classes,
                            has_truth ? item->classes : NULL, "The input's labels"};
    return figure_write(job->files.picture, &content);
}

/* A cloud whose points are all withheld or noise is in order. */
static cli_status check_labelled(const file_job *file, const char *input)
{
    const int64_t *counts = file->item.verdict_counts;
    for (int64_t i = 0; i < voxen_cloud_points(file->item.cloud); i++)
        if (file->predicted.classes[i] >= 0)
            return CLI_OK;
    return counts[VOXEN_POINT_USED] + counts[VOXEN_POINT_NO_POSITION] == 0
               ? CLI_OK
               : cli_fail("%s: no point has a finite position and finite features", input);
}

/* Takes the cloud. */
static cli_status label(segment_job *job, file_job *file, voxen_cloud *cloud)
{
    const char *input = job->files.inputs.paths[file->index];
    const voxen_model_info *model = job->predict.info;
    voxen_error error;
    if (!sample_prepare(&file->item, cloud, &job->how, model, &error))
        return cli_fail("%s: %s", input, error.message);
    CLI_TRY(warn_of_sample(&file->item, model, input));
    if (job->files.picture)
        CLI_TRY(find_truth(job, file));
    CLI_TRY(result_prepare(&file->result));
    if (job->around)
        CLI_TRY(neighbours_join(job->around, &file->joined, &file->item, file->index));
    CLI_TRY(predict_classes(&job->predict, &file->predicted,
                            file->joined ? file->joined : file->item.cloud, input));
    CLI_TRY(check_labelled(file, input));
    if (job->files.picture)
        CLI_TRY(draw(job, file));
    return result_write(&file->result, &file->predicted);
}

static json_t *count_points(int64_t labelled, int64_t kept, int64_t unlabelled)
{
    return json_pack("{sI sI sI}", "points", (json_int_t)labelled + kept + unlabelled, "unlabelled",
                     (json_int_t)unlabelled, "kept", (json_int_t)kept);
}

static void read_ahead(segment_job *job, int64_t index)
{
    while (index < job->files.end && job->is_done[index])
        index++;
    if (index < job->files.end)
        reader_start(&job->ahead, job->files.inputs.paths[index]);
}

static cli_status label_file(segment_job *job, int64_t index, json_t *report)
{
    file_job file = {index, .predicted = {job->style.confidence,
                                          .with_probabilities = job->style.probabilities}};
    file.result = (result_file){&job->style, &file.item, .path = job->files.outputs.paths[index]};
    voxen_cloud *cloud;
    cli_status status = reader_take(&job->ahead, &cloud);
    read_ahead(job, index + 1);
    if (status == CLI_OK)
        status = label(job, &file, cloud);
    if (status == CLI_OK) {
        const result_file *result = &file.result;
        job->labelled += result->labelled;
        job->kept += result->kept;
        job->unlabelled += result->unlabelled;
        json_object_update_new(report,
                               count_points(result->labelled, result->kept, result->unlabelled));
    }
    prediction_free(&file.predicted);
    voxen_cloud_destroy(file.joined);
    voxen_cloud_destroy(file.with_label_file);
    sample_free(&file.item);
    return status;
}

static json_t *start_report(const segment_job *job, int64_t index)
{
    json_t *report = listing_start_report(job->reports, job->files.inputs.paths[index]);
    json_object_set_new(report, "output", cli_json_text(job->files.outputs.paths[index]));
    return report;
}

/* The remedy changes the codes of all results, so none is written if one cannot hold them. */
static void check_all(segment_job *job)
{
    const destinations *files = &job->files;
    if (files->end - files->first - job->skipped < 2 || !writing_has_wide_codes(&job->style))
        return;
    for (int64_t i = files->first; i < files->end; i++) {
        json_t *report = start_report(job, i);
        const bool failed =
            !job->is_done[i] && writing_check_codes(&job->style, files->inputs.paths[i],
                                                    files->outputs.paths[i]) != CLI_OK;
        listing_end_report(report, job->is_done[i] ? "skipped" : failed ? "failed" : "cancelled");
        job->failures += failed;
    }
    job->is_cancelled = job->failures > 0;
    if (!job->is_cancelled)
        json_array_clear(job->reports);
}

/* A bad file does not stop the others. */
static void label_all(segment_job *job)
{
    const destinations *files = &job->files;
    const int64_t count = files->end - files->first - job->skipped;
    progress bar = progress_start("Files", 0, count);
    for (int64_t i = files->first, done = 0; i < files->end; i++) {
        json_t *report = start_report(job, i);
        const bool failed = !job->is_done[i] && label_file(job, i, report) != CLI_OK;
        listing_end_report(report, job->is_done[i] ? "skipped" : failed ? "failed" : "labelled");
        job->failures += failed;
        if (count > 1 && !job->is_done[i])
            progress_update(&bar, ++done, "");
    }
}

static bool is_newer(const char *path, const struct stat *result)
{
    struct stat about;
    return stat(path, &about) == 0 && about.st_mtime > result->st_mtime;
}

static bool is_later(struct timespec a, struct timespec b)
{
    return a.tv_sec != b.tv_sec ? a.tv_sec > b.tv_sec : a.tv_nsec > b.tv_nsec;
}

/* Returns the tile that was added or repaired last. A copy may keep its mtime, but not its ctime.
 */
static const char *find_latest(struct timespec *changed, const listing *tiles)
{
    const char *latest = NULL;
    struct stat about;
    for (int64_t i = 0; i < tiles->count; i++)
        if (stat(tiles->paths[i], &about) == 0 && is_later(about.st_ctim, *changed))
            *changed = about.st_ctim, latest = tiles->paths[i];
    return latest;
}

/* A result appears only when it is whole, so one that exists is done. */
static cli_status find_work(segment_job *job)
{
    const destinations *files = &job->files;
    job->is_done = cli_array(files->inputs.count, sizeof *job->is_done);
    if (!job->is_done)
        return cli_no_memory();
    struct timespec changed = {0};
    const char *latest =
        job->skips_done && job->sees_neighbours ? find_latest(&changed, &files->inputs) : NULL;
    for (int64_t i = files->first; i < files->end; i++) {
        const char *output = files->outputs.paths[i];
        struct stat about;
        job->is_done[i] = job->skips_done && stat(output, &about) == 0 && S_ISREG(about.st_mode) &&
                          about.st_size > 0;
        job->skipped += job->is_done[i];
        if (!job->is_done[i])
            CLI_TRY(destinations_prepare(files, i));
        else if (is_newer(files->model_path, &about) || is_newer(files->inputs.paths[i], &about))
            cli_warn("%s counts as done, but is older than its input or the model", output);
        else if (latest && is_later(changed, about.st_ctim))
            cli_warn("%s counts as done, but is older than the tile %s; if they are neighbours, "
                     "remove it and run again",
                     output, latest);
    }
    return CLI_OK;
}

static cli_status report(const segment_job *job)
{
    const destinations *files = &job->files;
    const int64_t count = files->end - files->first;
    if (job->json) {
        json_t *result = count_points(job->labelled, job->kept, job->unlabelled);
        json_object_update_new(result, json_pack("{sI sI sI}", "files", (json_int_t)count,
                                                 "skipped", (json_int_t)job->skipped, "failed",
                                                 (json_int_t)job->failures));
        CLI_TRY(cli_print_json(listing_add_reports(result, job->reports, &files->inputs)));
    }
    if (job->is_cancelled)
        cli_complain("%" PRId64 " of %" PRId64
                     " results could not be written, so nothing was labelled",
                     job->failures, count);
    else if (job->failures && count > 1)
        cli_complain("%" PRId64 " of %" PRId64 " files failed; the others are in %s", job->failures,
                     count, files->output);
    if (job->failures || job->json)
        return job->failures ? CLI_FAILED : CLI_OK;
    printf("Labelled %" PRId64 " points", job->labelled);
    if (job->kept)
        printf(", left %" PRId64 " with the class that they had", job->kept);
    if (job->unlabelled)
        printf(", and kept %" PRId64 " that are isolated or not finite", job->unlabelled);
    if (job->skipped)
        printf("; %" PRId64 " of %" PRId64 " files were done before", job->skipped, count);
    cli_print(stdout, ": %s\n", files->output);
    return CLI_OK;
}

static cli_status segment(segment_job *job)
{
    destinations *files = &job->files;
    CLI_TRY(destinations_plan(files));
    CLI_TRY(find_work(job));
    job->ahead.options = job->how.options;
    job->ahead.options.keep_file = true;
    read_ahead(job, files->first);
    CLI_TRY(cli_open_device(&job->predict.ctx, &job->device));
    CLI_TRY(predict_open_model(&job->predict, &job->model, files->model_path));
    CLI_TRY(reading_aim(&job->how, job->predict.info));
    CLI_TRY(writing_settle(&job->style, &job->how, job->predict.info));
    if (job->json && !(job->reports = json_array()))
        return cli_no_memory();
    check_all(job);
    if (job->is_cancelled)
        return report(job);
    if (job->sees_neighbours && files->inputs.count > 1 && job->skipped < files->end - files->first)
        CLI_TRY(neighbours_create(&job->around, &files->inputs, files->first, files->end, &job->how,
                                  &job->predict));
    job->predict.shows_progress = true;
    label_all(job);
    return report(job);
}

cli_status command_segment(int argc, char **argv)
{
    segment_job job = {0};
    CLI_TRY(parse(&job, argc, argv));
    cli_status status = segment(&job);
    reader_stop(&job.ahead);
    neighbours_destroy(job.around);
    destinations_free(&job.files);
    free(job.is_done);
    json_decref(job.reports);
    voxen_model_destroy(job.model);
    voxen_context_destroy(job.predict.ctx);
    return status;
}
