/* voxen train */
#include <inttypes.h>
#include <limits.h>
#include <string.h>

#include "commands.h"
#include "pipeline/scores.h"
#include "pipeline/survey.h"
#include "pipeline/trainer.h"

enum { MAX_BATCH = 1024, MAX_CROP = 1 << 16, CHECKPOINT_SECONDS = 120 };

typedef struct train_request {
    const char *train_path, *val_path, *model_path, *plot_path;
    recipe plan;
    reading how;
    wishes wanted;
    double checkpoint_seconds;
    cli_device device;
    bool resume, json;
} train_request;

typedef struct train_state {
    predictor predict;
    choices chosen;
    voxen_net *net;
    voxen_model *model;
    dataset train, val;
} train_state;

static cli_status parse(train_request *request, int argc, char **argv)
{
    const char *preset = "auto";
    recipe given = {.balance = -1};
    const cli_option options[] = {
        {"--train", "PATH", "labelled clouds to learn from", .required = true,
         .text = &request->train_path},
        {"--val", "PATH", "labelled clouds to score the result on", .required = true,
         .text = &request->val_path},
        {"--out", "MODEL", "the model file (default: model.safetensors)",
         .text = &request->model_path},
        {"--preset", "NAME", "auto (the default), aerial, indoor or semantickitti",
         .text = &preset},
        READING_OPTIONS(&request->how),
        {"--features", "NAMES", "the fields to learn from, or none",
         .text = &request->wanted.features},
        {"--ignore", "CODES", "labels that mean no class, such as 0,255",
         .text = &request->wanted.ignored},
        {"--classes", "NAMES", "for the codes, such as 2=ground,6=roof",
         .text = &request->wanted.class_names},
        {"--plot", "FILE", "the loss and IoU (default: MODEL.png)", .text = &request->plot_path},
        {"--checkpoint", "SECONDS", "between checkpoints (default: 120)",
         .number = &request->checkpoint_seconds, .min = 1e-6, .max = 1e9},
        {"--resume", NULL, "continue from MODEL" CHECKPOINT_ENDING ", if there is one",
         .flag = &request->resume},
        {"--seed", "N", "of the weights and the augmentation (default: 0)", .integer = &given.seed,
         .max = UINT32_MAX},
        {"--steps", "N", "training steps", .integer = &given.steps, .min = 1, .max = INT32_MAX},
        {"--batch", "N", "scenes per step", .integer = &given.batch, .min = 1, .max = MAX_BATCH},
        {"--learning-rate", "RATE", "AdamW's peak rate", .number = &given.learning_rate,
         .min = 1e-9, .max = 1},
        {"--voxel-size", "EDGE", "in the unit of the coordinates",
         .number = &given.model.voxel_size, .min = 1e-4, .max = 1e3},
        {"--crop", "VOXELS", "the width of a scene", .integer = &given.augment.crop_voxels,
         .min = 16, .max = MAX_CROP},
        {"--balance", "POWER", "0 weighs all points alike, and 1 all classes",
         .number = &given.balance, .max = 1},
        {"--network", "NAME", "small, or a MinkUNet such as 14A, 18A or 34C",
         .text = &given.network},
    };
    cli_syntax syntax = {
        "Trains a sparse U-Net to label points, and prints its IoU per class. A PATH is a\n"
        "labelled cloud with z up, or a folder of them at any depth. Options without a\n"
        "default take the preset's; what that leaves open is found in the data. Ctrl-C\n"
        "saves a checkpoint.",
        options, COUNT_OF(options), &request->json, &request->device};
    request->model_path = "model.safetensors";
    request->checkpoint_seconds = CHECKPOINT_SECONDS;
    CLI_TRY(cli_parse(&syntax, argc, argv));

    recipe *plan = &request->plan;
    CLI_TRY(recipe_from_preset(plan, preset));
    plan->seed = given.seed;
    if (given.steps)
        plan->steps = given.steps;
    if (given.batch)
        plan->batch = given.batch;
    if (given.learning_rate > 0)
        plan->learning_rate = given.learning_rate;
    if (given.model.voxel_size > 0)
        plan->model.voxel_size = given.model.voxel_size;
    if (given.balance >= 0)
        plan->balance = given.balance;
    if (given.augment.crop_voxels && plan->augment.sectors)
        return cli_misuse("the preset %s learns from whole scans, so it takes no --crop",
                          plan->name);
    if (given.augment.crop_voxels)
        plan->augment.crop_voxels = given.augment.crop_voxels;
    if (given.network)
        plan->network = given.network;
    return CLI_OK;
}

static cli_status find(dataset *set, const char *path, const train_request *request)
{
    *set = (dataset){&request->plan.model, .how = request->how};
    CLI_TRY(listing_find(&set->files, path));
    for (int64_t i = 0; i < set->files.count; i++) {
        CLI_TRY(cli_check_output(request->model_path, set->files.paths[i]));
        CLI_TRY(cli_check_output(request->plot_path, set->files.paths[i]));
    }
    return CLI_OK;
}

static cli_status load(dataset *set, const char *title, dataset_use use)
{
    CLI_TRY(dataset_load(set, use));
    fprintf(stderr, "%s: %" PRId64 " points in %" PRId64 " cloud%s\n", title, set->points,
            set->files.count, set->files.count == 1 ? "" : "s");
    return CLI_OK;
}

static cli_status train(train_state *state, train_request *request)
{
    recipe *plan = &request->plan;
    predictor *predict = &state->predict;
    double started = cli_seconds();
    CLI_TRY(cli_open_device(&predict->ctx, &request->device));
    CLI_TRY(find(&state->train, request->train_path, request));
    CLI_TRY(find(&state->val, request->val_path, request));
    CLI_TRY(survey_complete(plan, &state->chosen, &state->train, &request->wanted));
    CLI_TRY(recipe_create_network(predict->ctx, &state->net, plan));
    CLI_TRY(load(&state->train, "Training data",
                 (dataset_use){true, recipe_crop_width(plan), request->model_path}));
    CLI_TRY(load(&state->val, "Validation data", (dataset_use){0}));
    fprintf(stderr,
            "Recipe: %s, network %s, voxel size %g, %" PRId64 " steps, batch %" PRId64
            ", learning rate %g, seed %" PRId64 "\n",
            plan->name, plan->network, plan->model.voxel_size, plan->steps, plan->batch,
            plan->learning_rate, plan->seed);

    training_job job = {plan,
                        &state->train,
                        request->model_path,
                        .validation = &state->val,
                        .plot_path = request->plot_path,
                        .checkpoint_seconds = request->checkpoint_seconds,
                        .resume = request->resume,
                        .threads = request->device.threads};
    CLI_TRY(train_model(predict->ctx, state->net, &job));
    fprintf(stderr, "Wrote %s and %s\n", request->model_path, request->plot_path);

    /* Scoring the file shows exactly what `voxen eval` will. */
    CLI_TRY(predict_open_model(predict, &state->model, request->model_path));
    return report_scores(predict, &state->val, request->json,
                         json_pack("{sI sf sf}", "steps", (json_int_t)plan->steps, "seconds",
                                   cli_seconds() - started, "voxel_size", plan->model.voxel_size));
}

cli_status command_train(int argc, char **argv)
{
    train_request request = {0};
    CLI_TRY(parse(&request, argc, argv));
    char plot_path[PATH_MAX];
    snprintf(plot_path, sizeof plot_path, "%s.png", request.model_path);
    request.plot_path = request.plot_path ? request.plot_path : plot_path;
    if (strcmp(request.plot_path, request.model_path) == 0)
        return cli_misuse("--out and --plot name the same file");
    train_state state = {0};
    cli_status status = train(&state, &request);
    dataset_free(&state.train);
    dataset_free(&state.val);
    voxen_model_destroy(state.model);
    voxen_net_destroy(state.net);
    voxen_context_destroy(state.predict.ctx);
    return status;
}
