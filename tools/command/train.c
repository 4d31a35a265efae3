/* voxen train */
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "commands.h"
#include "data/claims.h"
#include "data/profile.h"
#include "data/scores.h"
#include "training/survey.h"
#include "training/trainer.h"
#include "training/tuning.h"

#define CHECKPOINT_ENDING ".checkpoint"

enum { CHECKPOINT_SECONDS = 120 };

typedef struct train_request {
    cli_list train_paths, val_paths;
    const char *model_path, *plot_path, *checkpoint_path, *initial_path, *preset;
    recipe given; /* What is zero, or for the balance negative, was not given. */
    reading how;
    wishes wanted;
    double checkpoint_seconds;
    cli_device device;
    bool resume, json;
} train_request;

typedef struct train_state {
    recipe plan;
    predictor predict;
    claims files;
    voxen_net *net;
    voxen_model *initial, *checkpoint, *result;
    dataset train, val;
} train_state;

static cli_status name_beside_model(const char **path, const train_request *request,
                                    const char *ending)
{
    char *name = cli_lasting((int64_t)(strlen(request->model_path) + strlen(ending) + 1), 1);
    if (!name)
        return cli_no_memory();
    sprintf(name, "%s%s", request->model_path, ending);
    *path = name;
    return CLI_OK;
}

/* A model file holds only UTF-8. */
static cli_status check_names(const char *option, const cli_list *names)
{
    for (int64_t i = 0; i < names->count; i++) {
        json_t *text = json_string(names->items[i]);
        if (!text)
            return cli_misuse("%s takes names in UTF-8, unlike '%s'", option, names->items[i]);
        json_decref(text);
    }
    return CLI_OK;
}

static cli_status parse(train_request *request, int argc, char **argv)
{
    recipe *given = &request->given;
    const cli_option options[] = {
        {"--train", "PATH", "labelled clouds to learn from", .required = true,
         .paths = &request->train_paths},
        {"--val", "PATH", "labelled clouds to score the result on", .required = true,
         .paths = &request->val_paths},
        {"--out", "MODEL", "the model file (default: model.safetensors)",
         .text = &request->model_path},
        {"--preset", "NAME", "auto (the default), aerial, indoor or semantickitti",
         .text = &request->preset},
        {"--init", "MODEL", "fine-tune this model, with its own settings",
         .text = &request->initial_path},
        READING_OPTIONS(&request->how),
        RESCALE_OPTION(&request->how),
        {"--features", "NAMES", "the fields to learn from, or none",
         .list = &request->wanted.features},
        {"--ignore", "CODES", "labels that mean no class, such as 0,255",
         .list = &request->wanted.ignored},
        {"--classes", "NAMES", "for the codes; one name merges: 3=plant,4=plant",
         .list = &request->wanted.class_names},
        {"--plot", "FILE", "the loss and IoU (default: MODEL.png)", .text = &request->plot_path},
        {"--checkpoint", "SECONDS", "between checkpoints (default: 120)",
         .number = &request->checkpoint_seconds, .min = 1e-6, .max = 1e9},
        {"--resume", NULL, "continue from MODEL" CHECKPOINT_ENDING ", if there is one",
         .flag = &request->resume},
        {"--seed", "N", "of the weights and the augmentation (default: 0)", .integer = &given->seed,
         .max = UINT32_MAX},
        {"--steps", "N", "training steps", .integer = &given->steps, .min = 1, .max = INT32_MAX},
        {"--batch", "N", "scenes per step", .integer = &given->batch, .min = 1, .max = MAX_BATCH},
        {"--learning-rate", "RATE", "AdamW's peak rate", .number = &given->learning_rate,
         .min = 1e-9, .max = 1},
        {"--voxel-size", "EDGE", "in the unit of the training files",
         .number = &request->wanted.voxel_size, .min = 1e-4, .max = 1e3},
        {"--crop", "VOXELS", "the width of a scene", .integer = &given->augment.crop_voxels,
         .min = MIN_CROP, .max = MAX_CROP},
        {"--balance", "POWER", "0 weighs all points alike, and 1 all classes",
         .number = &given->balance, .max = 1},
        {"--network", "NAME", "litept, ptv3, small, or a MinkUNet such as 14A or 34C",
         .text = &given->network},
    };
    cli_syntax syntax = {
        "Trains a sparse U-Net to label points, and prints its IoU per class. A PATH is a\n"
        "labelled cloud with z up, or a folder of them at any depth; repeat its option\n"
        "for more. Options without a default take the preset's; what that leaves open is\n"
        "found in the data. Ctrl-C, a hang-up or SIGTERM saves a checkpoint.",
        options, COUNT_OF(options), &request->json, &request->device};
    given->balance = -1;
    request->model_path = "model.safetensors";
    request->checkpoint_seconds = CHECKPOINT_SECONDS;
    CLI_TRY(cli_parse(&syntax, argc, argv));
    CLI_TRY(reading_settle(&request->how));
    CLI_TRY(check_names("--classes", &request->wanted.class_names));
    CLI_TRY(check_names("--features", &request->wanted.features));
    CLI_TRY(check_names("--label-field",
                        &(cli_list){request->how.label_field != NULL, &request->how.label_field}));
    if (!request->plot_path)
        CLI_TRY(name_beside_model(&request->plot_path, request, ".png"));
    return name_beside_model(&request->checkpoint_path, request, CHECKPOINT_ENDING);
}

static cli_status override_recipe(recipe *plan, const recipe *given)
{
    plan->seed = given->seed;
    if (given->steps)
        plan->steps = given->steps;
    if (given->batch)
        plan->batch = given->batch;
    if (given->learning_rate > 0)
        plan->learning_rate = given->learning_rate;
    if (given->balance >= 0)
        plan->balance = given->balance;
    if (given->augment.crop_voxels && plan->augment.sectors)
        return cli_misuse("the preset %s learns from whole scans, so it takes no --crop",
                          plan->name);
    if (given->augment.crop_voxels)
        plan->augment.crop_voxels = given->augment.crop_voxels;
    if (given->network && plan->is_tuning && strcmp(given->network, plan->network) != 0)
        return cli_misuse("--network cannot change that of the model given with --init, %s",
                          plan->network);
    if (given->network)
        plan->network = given->network;
    return CLI_OK;
}

static cli_status choose_recipe(train_state *state, train_request *request)
{
    if (request->initial_path) {
        CLI_TRY(predict_read_model(state->predict.ctx, &state->initial, request->initial_path));
        CLI_TRY(tuning_make_recipe(&state->plan, state->initial, request->preset));
        CLI_TRY(reading_aim(&request->how, &state->plan.model));
    } else {
        CLI_TRY(recipe_from_preset(&state->plan, request->preset ? request->preset : "auto"));
    }
    return override_recipe(&state->plan, &request->given);
}

static void warn_of_overlap(const claims *trained_on, const listing *val)
{
    for (int64_t i = 0; i < val->count; i++) {
        if (is_claimed(trained_on, val->paths[i])) {
            cli_warn("%s is in both --train and --val, so the scores will be too high",
                     val->paths[i]);
            return;
        }
    }
}

static cli_status plan_files(train_state *state, const train_request *request)
{
    state->train = state->val = (dataset){&state->plan.model, .how = request->how};
    CLI_TRY(listing_find_all(&state->train.files, &request->train_paths));
    CLI_TRY(listing_find_all(&state->val.files, &request->val_paths));
    CLI_TRY(claim_clouds(&state->files, &state->train.files));
    warn_of_overlap(&state->files, &state->val.files);
    CLI_TRY(claim_clouds(&state->files, &state->val.files));
    if (request->initial_path)
        CLI_TRY(claim_input(&state->files, request->initial_path));
    const char *const outputs[][2] = {{request->model_path, "--out"},
                                      {request->checkpoint_path, "--out's checkpoint"},
                                      {request->plot_path, "--plot"}};
    for (int i = 0; i < COUNT_OF(outputs); i++)
        CLI_TRY(claim_output(&state->files, outputs[i][0], outputs[i][1]));
    claims_free(&state->files);
    return CLI_OK;
}

static cli_status check_outputs(const train_request *request)
{
    CLI_TRY(check_writable(request->model_path));
    struct stat about;
    if (stat(request->model_path, &about) == 0 && !S_ISREG(about.st_mode))
        return cli_fail("%s: a model must be a file, since it is read again", request->model_path);
    CLI_TRY(check_writable(request->checkpoint_path));
    return check_writable(request->plot_path);
}

static cli_status load(dataset *set, const char *title, dataset_use use)
{
    static const char *const reasons[VERDICTS] = {
        [VOXEN_POINT_WITHHELD] = "withheld",
        [VOXEN_POINT_NOISE] = "of the noise classes 7 and 18 (--classes 7=NAME learns one)",
        [VOXEN_POINT_OUTLIER] = "isolated",
    };
    CLI_TRY(dataset_load(set, use));
    fprintf(stderr, "%s: %" PRId64 " points in %" PRId64 " cloud%s", title, set->points,
            set->files.count, set->files.count == 1 ? "" : "s");
    for (int i = 0; i < VERDICTS; i++)
        if (reasons[i] && set->verdict_counts[i])
            fprintf(stderr, ", without %" PRId64 " %s", set->verdict_counts[i], reasons[i]);
    fputc('\n', stderr);
    return CLI_OK;
}

/* A run of the first release, which knew no units or ranges, goes on as it began. */
static cli_status adopt_old_run(train_state *state, const train_request *request, bool *is_old)
{
    if (!request->resume || request->initial_path || access(request->checkpoint_path, F_OK) != 0)
        return CLI_OK;
    CLI_TRY(predict_read_model(state->predict.ctx, &state->checkpoint, request->checkpoint_path));
    *is_old = !voxen_model_get_info(state->checkpoint)->ranges;
    if (*is_old)
        state->plan.model = tuning_copy_info(state->checkpoint);
    if (*is_old && request->wanted.voxel_size > 0)
        state->plan.model.voxel_size = request->wanted.voxel_size;
    return CLI_OK;
}

static cli_status train(train_state *state, const train_request *request)
{
    recipe *plan = &state->plan;
    voxen_context *ctx = state->predict.ctx;
    training_job job = {plan,
                        &state->train,
                        request->model_path,
                        request->checkpoint_path,
                        .validation = &state->val,
                        .plot_path = request->plot_path,
                        .checkpoint_seconds = request->checkpoint_seconds,
                        .resume = request->resume,
                        .threads = request->device.threads};
    bool is_old_run = false;
    CLI_TRY(check_outputs(request));
    CLI_TRY(adopt_old_run(state, request, &is_old_run));
    if (!is_old_run)
        CLI_TRY(survey_complete(plan, &state->train, &request->wanted));
    CLI_TRY(plan->is_tuning ? tuning_create_network(ctx, &state->net, &job.initial_weights, plan,
                                                    state->initial, &state->train)
                            : recipe_create_network(ctx, &state->net, plan));
    CLI_TRY(load(&state->train, "Training data",
                 (dataset_use){true, recipe_crop_width(plan), request->model_path}));
    if (plan->is_tuning)
        dataset_compare(&state->train);
    if (!is_old_run)
        CLI_TRY(record_profiles(&plan->model, state->train.profiles, state->train.files.count));
    if (!plan->is_tuning)
        dataset_compare(&state->train);
    CLI_TRY(load(&state->val, "Validation data", (dataset_use){0}));
    dataset_compare(&state->val);
    cli_print(stderr,
              "Recipe: %s, network %s, voxel size %g, %" PRId64 " steps, batch %" PRId64
              ", learning rate %g, seed %" PRId64 "\n",
              plan->name, plan->network, plan->model.voxel_size, plan->steps, plan->batch,
              plan->learning_rate, plan->seed);
    return train_model(ctx, state->net, &job);
}

static cli_status run(train_state *state, train_request *request)
{
    predictor *predict = &state->predict;
    const double started = cli_seconds();
    CLI_TRY(cli_open_device(&predict->ctx, &request->device));
    CLI_TRY(choose_recipe(state, request));
    CLI_TRY(plan_files(state, request));
    const bool is_finished = request->resume && access(request->model_path, F_OK) == 0 &&
                             access(request->checkpoint_path, F_OK) != 0;
    if (!is_finished)
        CLI_TRY(train(state, request));

    /* Scoring the file shows exactly what `voxen eval` will. */
    CLI_TRY(predict_open_model(predict, &state->result, request->model_path));
    json_t *record = tuning_read_record(state->result);
    const json_int_t steps = json_integer_value(json_object_get(record, "steps"));
    json_decref(record);
    if (is_finished) {
        cli_print(stderr, "%s, of %lld steps," IS_FINISHED "\n", request->model_path, steps);
        CLI_TRY(reading_aim(&request->how, predict->info));
    }
    state->val.model = predict->info;
    return report_scores(predict, &state->val, request->json,
                         json_pack("{sI sf sf}", "steps", steps, "seconds", cli_seconds() - started,
                                   "voxel_size", predict->info->voxel_size));
}

cli_status command_train(int argc, char **argv)
{
    train_request request = {0};
    CLI_TRY(parse(&request, argc, argv));
    train_state state = {0};
    cli_status status = run(&state, &request);
    claims_free(&state.files);
    dataset_free(&state.train);
    dataset_free(&state.val);
    voxen_model_destroy(state.initial);
    voxen_model_destroy(state.checkpoint);
    voxen_model_destroy(state.result);
    voxen_net_destroy(state.net);
    voxen_context_destroy(state.predict.ctx);
    return status;
}
