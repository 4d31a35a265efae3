/* voxen segment */
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "commands.h"
#include "picture/figure.h"
#include "pipeline/predict.h"
#include "pipeline/progress.h"
#include "pipeline/reader.h"

typedef struct segment_job {
    const char *model_path, *input, *output, *picture, *format;
    reading how;
    cli_device device;
    bool confidence, json, is_folder;

    listing inputs, outputs;
    predictor predict;
    voxen_model *model;
    reader ahead;
    int64_t points, unlabelled;
} segment_job;

static cli_status parse(segment_job *job, int argc, char **argv)
{
    const cli_option options[] = {
        {"MODEL", NULL, "a model from 'voxen train'", .text = &job->model_path},
        {"INPUT", NULL, "a cloud, or a folder of them at any depth", .text = &job->input},
        {"--out", "PATH", "the labelled cloud, or a folder for a folder", .required = true,
         .text = &job->output},
        {"--format", "ENDING", "of a folder's results (default: each file's own)",
         .text = &job->format},
        {"--confidence", NULL, "add the field " CONFIDENCE_FIELD ", from 0 to 1",
         .flag = &job->confidence},
        {"--png", "FILE", "a picture, with the true labels if INPUT has them",
         .text = &job->picture},
        READING_OPTIONS(&job->how),
        TILING_OPTIONS(&job->predict),
    };
    cli_syntax syntax = {
        "Labels every point of a cloud. The result is a copy of the input with the labels\n"
        "replaced or added. It has the input's format, or is PLY (.ply), or holds only\n"
        "the labels (.label). A cloud that is too large is worked on in tiles.",
        options, COUNT_OF(options), &job->json, &job->device};
    CLI_TRY(cli_parse(&syntax, argc, argv));
    struct stat about;
    job->is_folder = stat(job->input, &about) == 0 && S_ISDIR(about.st_mode);
    if (job->is_folder ? job->picture != NULL : job->format != NULL)
        return cli_misuse("--png is for one file, and --format for a folder");
    if (job->picture && strcmp(job->picture, job->output) == 0)
        return cli_misuse("--out and --png name the same file");
    return CLI_OK;
}

static cli_status check_format(const segment_job *job, const char *output, const char *input)
{
    if (voxen_cloud_can_read(input) && !voxen_cloud_can_write(output, input))
        return cli_misuse("'%s' must be .ply, .label or in the format of %s", output, input);
    if (job->confidence && voxen_cloud_can_write(output, NULL) && !cli_ends_with(output, ".ply"))
        return cli_misuse("'%s' holds only labels; --confidence needs PLY", output);
    return CLI_OK;
}

static cli_status make_folders(char *path)
{
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdir(path, ACCESSPERMS) != 0 && errno != EEXIST)
            return cli_fail("%s: cannot create the folder: %s", path, strerror(errno));
        *slash = '/';
    }
    return CLI_OK;
}

/* Scans without a header cannot hold labels, and get their data set's label file. */
static cli_status add_output(segment_job *job, const char *input)
{
    const char *name = input + strlen(job->input), *dot = "";
    const bool is_sweep = cli_ends_with(input, ".pcd.bin");
    const char *ending = is_sweep ? name + strlen(name) - strlen(".pcd.bin") : strrchr(name, '.');
    const int stem = (int)(ending - name);
    if (job->format)
        ending = job->format, dot = strchr(job->format, '.') ? "" : ".";
    else if (cli_ends_with(input, ".bin"))
        ending = is_sweep ? "_lidarseg.bin" : ".label";
    char path[PATH_MAX];
    const int slash = name[0] == '/';
    if (snprintf(path, PATH_MAX, "%s/%.*s%s%s", job->output, stem - slash, name + slash, dot,
                 ending) >= PATH_MAX)
        return cli_fail("%s: the path is too long", job->output);
    CLI_TRY(check_format(job, path, input));
    for (int64_t i = 0; i < job->outputs.count; i++)
        if (strcmp(job->outputs.paths[i], path) == 0)
            return cli_fail("both %s and %s would become %s", job->inputs.paths[i], input, path);
    CLI_TRY(make_folders(path));
    return listing_add(&job->outputs, path);
}

/* Results among the inputs would replace label files, or be taken for inputs the next time. */
static cli_status check_outside(const char *output, const char *folder)
{
    char inner[PATH_MAX], outer[PATH_MAX], existing[PATH_MAX];
    snprintf(existing, PATH_MAX, "%s%s", output[0] == '/' ? "" : "./", output);
    for (char *slash; !realpath(existing, inner); *slash = '\0')
        if (!(slash = strrchr(existing, '/')))
            return CLI_OK;
    const size_t length = realpath(folder, outer) ? strlen(outer) : 0;
    if (length && strncmp(inner, outer, length) == 0 && (!inner[length] || inner[length] == '/'))
        return cli_misuse("--out must lie outside the folder %s", folder);
    return CLI_OK;
}

static cli_status plan_files(segment_job *job)
{
    if (job->is_folder)
        CLI_TRY(check_outside(job->output, job->input));
    else
        CLI_TRY(check_format(job, job->output, job->input));
    CLI_TRY(listing_find(&job->inputs, job->input));
    for (int64_t i = 0; i < job->inputs.count; i++) {
        const char *input = job->inputs.paths[i];
        CLI_TRY(job->is_folder ? add_output(job, input) : listing_add(&job->outputs, job->output));
        const char *written[] = {job->outputs.paths[i], job->picture};
        for (int j = 0; j < (job->picture ? 2 : 1); j++) {
            CLI_TRY(cli_check_output(written[j], input));
            CLI_TRY(cli_check_output(written[j], job->model_path));
        }
    }
    return CLI_OK;
}

/* A label file is read only here, since it must not reach the written cloud. */
static cli_status draw(const segment_job *job, voxen_cloud *cloud, const int32_t *classes)
{
    sample truth = {0};
    voxen_error error;
    if (cli_ends_with(job->input, ".bin") &&
        !labels_read_cloud(&truth.cloud, job->input, &job->how, &error))
        return cli_fail("%s", error.message);
    sample shown = {truth.cloud ? truth.cloud : cloud, NULL};
    if (voxen_cloud_points(shown.cloud) == voxen_cloud_points(cloud))
        sample_classify(&shown, &job->how, job->predict.info, &error);
    truth.classes = shown.classes;
    bool has_truth = false;
    for (int64_t i = 0; truth.classes && i < voxen_cloud_points(cloud); i++)
        has_truth |= truth.classes[i] >= 0;
    const figure content = {cloud, job->predict.info, classes, has_truth ? truth.classes : NULL,
                            "The input's labels"};
    cli_status status = figure_write(job->picture, &content);
    sample_free(&truth);
    return status;
}

static cli_status label(segment_job *job, voxen_cloud *cloud, prediction *result, int64_t index)
{
    const char *input = job->inputs.paths[index];
    predict_check_scales(&job->predict, cloud, input);
    CLI_TRY(predict_classes(&job->predict, result, cloud, job->confidence, input));
    const int64_t points = voxen_cloud_points(cloud);
    int64_t unlabelled = 0;
    for (int64_t i = 0; i < points; i++)
        unlabelled += result->classes[i] < 0;
    if (points > 0 && unlabelled == points)
        return cli_fail("%s: no point has a finite position and finite features", input);
    if (job->picture)
        CLI_TRY(draw(job, cloud, result->classes));
    CLI_TRY(predict_write(job->outputs.paths[index], cloud, result, job->predict.info, &job->how));
    job->points += points;
    job->unlabelled += unlabelled;
    return CLI_OK;
}

/* A bad file does not stop the others. */
static cli_status label_all(segment_job *job)
{
    const int64_t count = job->inputs.count;
    int64_t failures = 0;
    progress bar = progress_start("Files", 0, count);
    for (int64_t i = 0; i < count; i++) {
        voxen_cloud *cloud;
        prediction result = {0};
        cli_status status = reader_take(&job->ahead, &cloud);
        if (i + 1 < count)
            reader_start(&job->ahead, job->inputs.paths[i + 1]);
        failures += status != CLI_OK || label(job, cloud, &result, i) != CLI_OK;
        prediction_free(&result);
        voxen_cloud_destroy(cloud);
        if (count > 1)
            progress_update(&bar, i + 1, "");
    }
    if (failures && count > 1)
        cli_complain("%" PRId64 " of %" PRId64 " files failed; the others are in %s", failures,
                     count, job->output);
    return failures ? CLI_FAILED : CLI_OK;
}

static cli_status segment(segment_job *job)
{
    CLI_TRY(plan_files(job));
    job->ahead.options = (voxen_cloud_options){sizeof(voxen_cloud_options), .keep_file = true,
                                               .columns = job->how.columns};
    reader_start(&job->ahead, job->inputs.paths[0]);
    CLI_TRY(cli_open_device(&job->predict.ctx, &job->device));
    CLI_TRY(predict_open_model(&job->predict, &job->model, job->model_path));
    job->predict.shows_progress = true;
    CLI_TRY(label_all(job));
    if (job->json)
        return cli_print_json(json_pack("{sI sI sI}", "points", (json_int_t)job->points,
                                        "unlabelled", (json_int_t)job->unlabelled, "files",
                                        (json_int_t)job->inputs.count));
    printf("Labelled %" PRId64 " points", job->points - job->unlabelled);
    if (job->unlabelled)
        printf(", and kept %" PRId64 " that are not finite", job->unlabelled);
    printf(": %s\n", job->output);
    return CLI_OK;
}

cli_status command_segment(int argc, char **argv)
{
    segment_job job = {0};
    CLI_TRY(parse(&job, argc, argv));
    cli_status status = segment(&job);
    reader_stop(&job.ahead);
    listing_free(&job.inputs);
    listing_free(&job.outputs);
    voxen_model_destroy(job.model);
    voxen_context_destroy(job.predict.ctx);
    return status;
}
