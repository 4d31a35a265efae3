/* voxen demo */
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "command/picture/figure.h"
#include "commands.h"
#include "data/claims.h"
#include "data/scores.h"
#include "data/simulator/street.h"
#include "data/writing.h"
#include "training/trainer.h"

enum { TRAINING_SCENES = 24, UNSEEN_SEED = 1000, LIDAR_COLUMNS = 1024, DEFAULT_STEPS = 250 };
enum { MODEL_FILE, CLOUD_FILE, PICTURE_FILE, FILE_COUNT };

static const char *const file_names[FILE_COUNT] = {"model.safetensors", "prediction.ply",
                                                   "prediction.png"};

typedef struct demo {
    recipe plan;
    cli_device device;
    bool json;
    char paths[FILE_COUNT][PATH_MAX];
    claims files;
    predictor predict;
    voxen_net *net;
    voxen_model *model;
    dataset train, unseen;
    prediction result;
} demo;

static cli_status prepare_folder(demo *run, const char *folder)
{
    if (mkdir(folder, ACCESSPERMS) != 0 && errno != EEXIST)
        return cli_fail("%s: cannot create the folder: %s", folder, strerror(errno));
    for (int i = 0; i < FILE_COUNT; i++) {
        if (snprintf(run->paths[i], PATH_MAX, "%s/%s", folder, file_names[i]) >= PATH_MAX)
            return cli_fail("%s: the path is too long", folder);
        CLI_TRY(claim_output(&run->files, run->paths[i], file_names[i]));
        CLI_TRY(check_writable(run->paths[i]));
    }
    return CLI_OK;
}

/* The street preset, made light enough for a laptop's CPU. */
static cli_status parse(demo *run, int argc, char **argv)
{
    const char *folder = "voxen-demo";
    recipe *plan = &run->plan;
    CLI_TRY(recipe_from_preset(plan, "semantickitti"));
    plan->network = "small";
    plan->model.voxel_size = 0.15;
    plan->steps = DEFAULT_STEPS;
    plan->batch = 1;
    plan->learning_rate = 1e-2;
    plan->augment = (augmentation){.sectors = 2, .scale = 0.05, .shift = 0.5, .dropout = 0.1};
    const cli_option options[] = {
        {"--out", "DIR", "the folder for the results (default: voxen-demo)", .text = &folder},
        {"--steps", "N", "training steps (default: 250)", .integer = &plan->steps, .min = 1,
         .max = INT32_MAX},
    };
    cli_syntax syntax = {
        "Trains a small U-Net on simulated LiDAR scans of streets, labels a street it has\n"
        "not seen, and writes the model, the labelled cloud and a picture.",
        options, COUNT_OF(options), &run->json, &run->device};
    CLI_TRY(cli_parse(&syntax, argc, argv));
    return prepare_folder(run, folder);
}

static cli_status simulate(dataset *set, uint64_t first_seed, int scenes)
{
    for (int i = 0; i < scenes; i++) {
        voxen_cloud *cloud;
        CLI_TRY(street_scan(&cloud, first_seed + (uint64_t)i, LIDAR_COLUMNS));
        CLI_TRY(dataset_add(set, "a simulated scan", cloud));
    }
    return dataset_load(set, (dataset_use){0});
}

static cli_status write_results(demo *run)
{
    const sample *scan = &run->unseen.kept[0];
    const voxen_model_info *info = run->predict.info;
    CLI_TRY(predict_classes(&run->predict, &run->result, scan->cloud, "the unseen scan"));
    writing style = {0};
    result_file file = {&style, scan, .path = run->paths[CLOUD_FILE]};
    CLI_TRY(writing_settle(&style, &run->unseen.how, info));
    CLI_TRY(result_prepare(&file));
    CLI_TRY(result_write(&file, &run->result));
    figure content = {scan->cloud, info, run->result.classes, scan->classes,
                      "Truth: a simulated scan that the network has not seen"};
    CLI_TRY(figure_write(run->paths[PICTURE_FILE], &content));
    for (int i = 0; i < FILE_COUNT; i++)
        cli_print(stderr, "Wrote %s\n", run->paths[i]);
    return CLI_OK;
}

static cli_status run_demo(demo *run)
{
    double started = cli_seconds();
    CLI_TRY(cli_open_device(&run->predict.ctx, &run->device));
    CLI_TRY(simulate(&run->train, 0, TRAINING_SCENES));
    CLI_TRY(simulate(&run->unseen, UNSEEN_SEED, 1));
    fprintf(stderr,
            "Data: %d simulated street scans (%" PRId64 " points) to learn from, and one to score. "
            "Real scans are harder.\n",
            TRAINING_SCENES, run->train.points);

    CLI_TRY(recipe_create_network(run->predict.ctx, &run->net, &run->plan));
    training_job job = {&run->plan, &run->train, run->paths[MODEL_FILE],
                        .threads = run->device.threads};
    CLI_TRY(train_model(run->predict.ctx, run->net, &job));
    CLI_TRY(predict_open_model(&run->predict, &run->model, run->paths[MODEL_FILE]));
    CLI_TRY(write_results(run));
    return report_scores(&run->predict, &run->unseen, run->json,
                         json_pack("{sb sf}", "simulated", 1, "seconds", cli_seconds() - started));
}

cli_status command_demo(int argc, char **argv)
{
    demo run = {.train.model = &run.plan.model, .unseen.model = &run.plan.model};
    cli_status status = parse(&run, argc, argv);
    if (status == CLI_OK)
        status = run_demo(&run);
    claims_free(&run.files);
    prediction_free(&run.result);
    dataset_free(&run.train);
    dataset_free(&run.unseen);
    voxen_model_destroy(run.model);
    voxen_net_destroy(run.net);
    voxen_context_destroy(run.predict.ctx);
    return status;
}
