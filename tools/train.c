/* voxen train */
#include <inttypes.h>

#include "commands.h"
#include "pipeline/scores.h"
#include "pipeline/trainer.h"

enum { MAX_BATCH = 1024 };

typedef struct train_request {
    const char *train_path, *val_path, *model_path;
    recipe plan;
    cli_device device;
    bool resume, json;
} train_request;

typedef struct train_state {
    voxen_context *ctx;
    voxen_net *net;
    voxen_model *model;
    dataset train, val;
} train_state;

static cli_status parse(train_request *request, int argc, char **argv)
{
    const char *preset = "semantickitti";
    recipe given = {0};
    const cli_option options[] = {
        {"--train", "PATH", "labelled clouds to learn from", .required = true,
         .text = &request->train_path},
        {"--val", "PATH", "labelled clouds to score the result on", .required = true,
         .text = &request->val_path},
        {"--out", "MODEL", "the model file (default: model.safetensors)",
         .text = &request->model_path},
        {"--preset", "NAME", "classes, features and recipe (default: semantickitti)",
         .text = &preset},
        {"--resume", NULL, "continue from MODEL" CHECKPOINT_ENDING ", if there is one",
         .flag = &request->resume},
        {"--seed", "N", "of the weights and the augmentation (default: 0)", .integer = &given.seed,
         .max = UINT32_MAX},
        {"--steps", "N", "training steps", .integer = &given.steps, .min = 1, .max = INT32_MAX},
        {"--batch", "N", "scenes per step", .integer = &given.batch, .min = 1, .max = MAX_BATCH},
        {"--learning-rate", "RATE", "AdamW's peak rate", .number = &given.learning_rate,
         .min = 1e-9, .max = 1},
        {"--voxel-size", "METRES", "the edge of a voxel", .number = &given.model.voxel_size,
         .min = 1e-4, .max = 1e3},
        {"--network", "NAME", "small, or a MinkUNet such as 14A, 18A or 34C",
         .text = &given.network},
    };
    cli_syntax syntax = {
        "Trains a sparse U-Net to label points, and prints its IoU per class. A PATH is a\n"
        "KITTI scan (.bin) with its .label file, a PLY file with the property 'label', or\n"
        "a folder of these at any depth. Options without a default take the preset's.\n"
        "Ctrl-C saves a checkpoint.",
        options, COUNT_OF(options), &request->json, &request->device};
    request->model_path = "model.safetensors";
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
    if (given.network)
        plan->network = given.network;
    return CLI_OK;
}

static cli_status load(dataset *set, const char *title, const char *path, const char *model_path)
{
    CLI_TRY(dataset_find(set, path));
    for (int64_t i = 0; i < set->count; i++)
        CLI_TRY(cli_check_output(model_path, set->entries[i].path));
    CLI_TRY(dataset_load(set));
    fprintf(stderr, "%s: %" PRId64 " points in %" PRId64 " cloud%s\n", title, set->points,
            set->count, set->count == 1 ? "" : "s");
    return CLI_OK;
}

static cli_status train(train_state *state, const train_request *request)
{
    const recipe *plan = &request->plan;
    double started = cli_seconds();
    CLI_TRY(cli_open_device(&state->ctx, &request->device));
    CLI_TRY(recipe_create_network(state->ctx, &state->net, plan));
    CLI_TRY(load(&state->train, "Training data", request->train_path, request->model_path));
    CLI_TRY(load(&state->val, "Validation data", request->val_path, request->model_path));
    fprintf(stderr,
            "Recipe: %s, network %s, %g m voxels, %" PRId64 " steps, batch %" PRId64
            ", learning rate %g, seed %" PRId64 "\n",
            plan->name, plan->network, plan->model.voxel_size, plan->steps, plan->batch,
            plan->learning_rate, plan->seed);

    training_job job = {plan,
                        &state->train,
                        request->model_path,
                        .checkpoints = true,
                        .resume = request->resume,
                        .threads = request->device.threads};
    CLI_TRY(train_model(state->ctx, state->net, &job));
    fprintf(stderr, "Wrote %s\n", request->model_path);

    /* Scoring the file shows exactly what `voxen eval` will. */
    CLI_TRY(predict_open_model(state->ctx, &state->model, request->model_path));
    return report_scores(
        state->ctx, state->model, &state->val, request->json,
        json_pack("{sI sf}", "steps", (json_int_t)plan->steps, "seconds", cli_seconds() - started));
}

cli_status command_train(int argc, char **argv)
{
    train_request request = {0};
    CLI_TRY(parse(&request, argc, argv));
    train_state state = {.train.model = &request.plan.model, .val.model = &request.plan.model};
    cli_status status = train(&state, &request);
    dataset_free(&state.train);
    dataset_free(&state.val);
    voxen_model_destroy(state.model);
    voxen_net_destroy(state.net);
    voxen_context_destroy(state.ctx);
    return status;
}
