#include "trainer.h"

#include <inttypes.h>
#include <math.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "command/interrupts.h"
#include "data/progress.h"
#include "data/scores.h"
#include "history.h"
#include "step.h"
#include "tuning.h"

enum { MAX_FEEDER_THREADS = 8, GPU_STEPS_PER_LOSS = 10, MIN_WARMUP_STEPS = 10, REMARK_SIZE = 32 };
enum { PLOTTED_LOSSES = 200, VALIDATIONS = 10 };
static const double validation_share =
    0.15; /* Of the time; rounds that would exceed it are skipped. */
static const double clip_norm = 2;
static const double norm_momentum = 0.1; /* As voxen_net_batch_norm() sets it. */
static const double loss_smoothing = 0.2;
static const double min_class_share = 1e-3; /* Rarer classes get no more weight than this one. */

typedef struct trainer {
    const training_job *job;
    learner learn;
    feeder *feed;
    voxen_model *resumed;
    json_t *record; /* What a checkpoint must agree in. */
    json_t *history;
    double started, validation_seconds;
    bool owns_checkpoint;
} trainer;

/* Holds no time, path or machine, so that a repeated run writes the same bytes. */
static cli_status describe_run(trainer *run)
{
    const recipe *plan = run->job->plan;
    run->record =
        json_pack("{ss ss ss sI sI sI sf sf sf sI so}", "release", voxen_version(), "preset",
                  plan->name, "network", plan->network, "seed", (json_int_t)plan->seed, "steps",
                  (json_int_t)plan->steps, "batch", (json_int_t)plan->batch, "learning_rate",
                  plan->learning_rate, "voxel_size", plan->model.voxel_size, "balance",
                  plan->balance, "crop", (json_int_t)plan->augment.crop_voxels, "data",
                  json_sprintf("%016" PRIx64, run->job->set->fingerprint));
    if (plan->is_tuning)
        json_object_set_new(run->record, "init",
                            json_sprintf("%016" PRIx64, run->job->initial_weights));
    run->history = json_object();
    return run->record && run->history ? CLI_OK : cli_no_memory();
}

/* The first key in which a saved record differs from this run's, or null. A later release may
 * continue the run of an earlier one. */
static const char *find_difference(const trainer *run, const json_t *saved)
{
    const char *key;
    json_t *value;
    json_object_foreach (run->record, key, value)
        if (strcmp(key, "release") != 0 && !json_equal(value, json_object_get(saved, key)))
            return key;
    return json_object_get(saved, "init") && !run->job->plan->is_tuning ? "init" : NULL;
}

static cli_status check_same_run(const trainer *run)
{
    json_t *saved = tuning_read_record(run->resumed);
    const char *key = find_difference(run, saved);
    if (key) {
        char *was = json_dumps(json_object_get(saved, key), JSON_ENCODE_ANY | CLI_JSON_NUMBERS);
        cli_complain("%s is of another run: its %s was %s. Repeat that run's command to resume "
                     "it, or leave out --resume to start again",
                     run->job->checkpoint_path, key, was ? was : "not recorded");
        free(was);
    }
    json_object_update(run->history, json_object_get(saved, "history"));
    json_decref(saved);
    return key ? CLI_FAILED : CLI_OK;
}

/* A checkpoint may have been left beside the model that this very run has written. */
static bool has_finished(const trainer *run)
{
    voxen_model *model;
    if (voxen_model_read(run->learn.ctx, &model, run->job->model_path, NULL) != VOXEN_OK)
        return false;
    json_t *saved = tuning_read_record(model);
    const bool is_same = !find_difference(run, saved);
    json_decref(saved);
    voxen_model_destroy(model);
    return is_same;
}

static cli_status set_parameters(trainer *run)
{
    voxen_context *ctx = run->learn.ctx;
    const training_job *job = run->job;
    const bool found = job->checkpoint_path && access(job->checkpoint_path, F_OK) == 0;
    if (found && job->resume) {
        voxen_error error;
        if (voxen_model_read(ctx, &run->resumed, job->checkpoint_path, &error) != VOXEN_OK)
            return cli_fail("%s", error.message);
        run->learn.net = voxen_model_get_net(run->resumed);
        run->owns_checkpoint = true;
        return check_same_run(run);
    }
    if (found)
        cli_print(stderr, "Starting again; --resume would continue from %s\n",
                  job->checkpoint_path);
    else if (job->resume)
        cli_print(stderr, "There is no %s: starting from the first step\n", job->checkpoint_path);
    if (job->plan->is_tuning)
        return CLI_OK;
    return cli_check(
        ctx, voxen_net_initialize(ctx, run->learn.net, VOXEN_F32, (uint64_t)job->plan->seed));
}

/* Adam's first steps are erratic however short the run is. */
static int64_t warmup_steps(const recipe *plan)
{
    double steps = (double)plan->steps;
    return (int64_t)fmax(plan->warmup * steps, fmin(MIN_WARMUP_STEPS, steps / 4));
}

static cli_status create_optimizer(trainer *run)
{
    const recipe *plan = run->job->plan;
    learner *learn = &run->learn;
    voxen_optimizer_options options = {
        .struct_size = sizeof options,
        .learning_rate = plan->learning_rate,
        .weight_decay = plan->weight_decay,
        .warmup_steps = warmup_steps(plan),
        .total_steps = plan->steps,
        .clip_norm = clip_norm,
    };
    CLI_TRY_ENGINE(learn->ctx,
                   voxen_optimizer_create(learn->ctx, &learn->optimizer, learn->net, &options));
    voxen_error error;
    if (run->resumed &&
        voxen_model_resume(learn->ctx, run->resumed, learn->optimizer, &error) != VOXEN_OK)
        return cli_fail("%s: %s", run->job->checkpoint_path, error.message);
    return CLI_OK;
}

static cli_status weigh_classes(trainer *run)
{
    voxen_context *ctx = run->learn.ctx;
    const dataset *set = run->job->set;
    int32_t classes = run->job->plan->model.class_count;
    CLI_TRY_ENGINE(ctx,
                   voxen_matrix_allocate(ctx, &run->learn.class_weights, 1, classes, VOXEN_F32));
    float *weights = cli_array(classes, sizeof *weights);
    if (!weights)
        return cli_no_memory();
    for (int32_t i = 0; i < classes; i++) {
        double share = (double)set->class_points[i] / (double)set->points;
        weights[i] = (float)pow(fmax(share, min_class_share), -run->job->plan->balance);
    }
    voxen_matrix host = voxen_host_matrix(weights, 1, classes, VOXEN_F32);
    cli_status status = cli_check(ctx, voxen_matrix_copy(ctx, &run->learn.class_weights, &host));
    free(weights);
    return status;
}

/* A batch takes about as long to make as a GPU takes to learn from it; the CPU is far slower. */
static int feeder_threads(const trainer *run)
{
    if (voxen_context_backend(run->learn.ctx) != VOXEN_BACKEND_CUDA)
        return 1;
    cpu_set_t cores;
    int threads = run->job->threads;
    if (!threads)
        threads = sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
    return threads < MAX_FEEDER_THREADS ? threads : MAX_FEEDER_THREADS;
}

/* Only a checkpoint holds the history, which depends on the clock. */
static cli_status save(const trainer *run, const char *path, voxen_optimizer *optimizer)
{
    json_t *record = json_copy(run->record);
    if (optimizer)
        json_object_set(record, "history", run->history);
    char *text = json_dumps(record, JSON_COMPACT);
    json_decref(record);
    if (!text)
        return cli_no_memory();
    voxen_model_info info = run->job->plan->model;
    info.training = text;
    voxen_error error;
    interrupts_hold(HOLD_FOR_WRITING);
    voxen_status status =
        voxen_model_write(run->learn.ctx, path, run->learn.net, &info, optimizer, &error);
    interrupts_release();
    free(text);
    return status == VOXEN_OK ? CLI_OK : cli_fail("%s", error.message);
}

/* A failure has been reported, and is no reason to give up the run. */
static cli_status validate(trainer *run, int64_t step)
{
    const training_job *job = run->job;
    if (!job->plot_path)
        return CLI_OK;
    const double before = cli_seconds();
    if (step == job->plan->steps ||
        run->validation_seconds <= validation_share * (before - run->started)) {
        const predictor predict = {run->learn.ctx, run->learn.net, .info = &job->plan->model};
        summary scores;
        CLI_TRY(sample_scores(&predict, &scores, job->validation));
        CLI_TRY(history_add(run->history, CURVE_MIOU, step, scores.miou));
        CLI_TRY(history_add(run->history, CURVE_ACCURACY, step, scores.accuracy));
    }
    CLI_TRY(history_plot(run->history, job->plot_path, job->plan->steps));
    run->validation_seconds += cli_seconds() - before;
    return CLI_OK;
}

/* Whether `step` is the last of one of so many equal parts of the run. */
static bool ends_part(const trainer *run, int64_t step, int64_t parts)
{
    return (step + 1) * parts / run->job->plan->steps > step * parts / run->job->plan->steps;
}

static cli_status take_steps(trainer *run)
{
    int64_t first = voxen_optimizer_get_state(run->learn.optimizer)->steps;
    int64_t steps = run->job->plan->steps;
    bool on_gpu = voxen_context_backend(run->learn.ctx) == VOXEN_BACKEND_CUDA;
    if (run->resumed)
        fprintf(stderr, "Resuming after step %" PRId64 "\n", first);
    CLI_TRY(feeder_start(&run->feed, run->job->set, run->job->plan, first, feeder_threads(run)));

    progress bar = progress_start("Training", first, steps);
    double smooth_loss = 0, saved_at = run->started = cli_seconds();
    for (int64_t step = first; step < steps; step++) {
        if (run->job->checkpoint_path && interrupts_are_pending()) {
            CLI_TRY(save(run, run->job->checkpoint_path, run->learn.optimizer));
            return cli_fail("interrupted after step %" PRId64 " of %" PRId64
                            "; repeat the command with --resume to continue from %s",
                            step, steps, run->job->checkpoint_path);
        }
        if (run->job->checkpoint_path && cli_seconds() - saved_at >= run->job->checkpoint_seconds) {
            /* A failure has been reported, and is no reason to give up the run. */
            run->owns_checkpoint |=
                save(run, run->job->checkpoint_path, run->learn.optimizer) == CLI_OK;
            saved_at = cli_seconds();
        }

        double loss = smooth_loss;
        bool measure = !on_gpu || (step - first) % GPU_STEPS_PER_LOSS == 0;
        CLI_TRY(learner_step(&run->learn, run->feed, measure ? &loss : NULL));
        smooth_loss += (loss - smooth_loss) * (step == first ? 1 : loss_smoothing);
        if (ends_part(run, step, PLOTTED_LOSSES))
            CLI_TRY(history_add(run->history, CURVE_LOSS, step + 1, smooth_loss));
        if (ends_part(run, step, VALIDATIONS) && step + 1 < steps)
            (void)validate(run, step + 1);
        char remark[REMARK_SIZE];
        snprintf(remark, sizeof remark, "loss %.3f", smooth_loss);
        progress_update(&bar, step + 1, remark);
    }
    return CLI_OK;
}

static cli_status rescale(voxen_context *ctx, const voxen_matrix *statistic, double start,
                          double share)
{
    float *values = cli_array(statistic->cols, sizeof *values);
    if (!values)
        return cli_no_memory();
    voxen_matrix host = voxen_host_matrix(values, 1, statistic->cols, VOXEN_F32);
    voxen_status status = voxen_matrix_copy(ctx, &host, statistic);
    for (int64_t i = 0; i < statistic->cols; i++)
        values[i] = (float)((values[i] - share * start) / (1 - share));
    if (status == VOXEN_OK)
        status = voxen_matrix_copy(ctx, statistic, &host);
    free(values);
    return cli_check(ctx, status);
}

/* A running statistic still holds a share of the value that it started from. After a short run
 * that share of a variance's 1 outweighs what was measured, so it is taken out. */
static cli_status forget_initial_statistics(const trainer *run)
{
    const voxen_net *net = run->learn.net;
    double share = pow(1 - norm_momentum, (double)run->job->plan->steps);
    for (int32_t i = 0; i < voxen_net_parameter_count(net); i++) {
        const voxen_parameter *parameter = voxen_net_parameter(net, i);
        double start = strstr(parameter->name, ".running_var") ? 1 : 0;
        if (!parameter->trainable)
            CLI_TRY(rescale(run->learn.ctx, &parameter->value, start, share));
    }
    return CLI_OK;
}

static cli_status run_job(trainer *run)
{
    const training_job *job = run->job;
    CLI_TRY(describe_run(run));
    if (job->resume && has_finished(run)) {
        cli_print(stderr, "%s" IS_FINISHED "\n", job->model_path);
        return CLI_OK;
    }
    CLI_TRY(set_parameters(run));
    CLI_TRY(create_optimizer(run));
    CLI_TRY(weigh_classes(run));
    CLI_TRY(take_steps(run));
    if (!job->plan->is_tuning)
        CLI_TRY(forget_initial_statistics(run));
    CLI_TRY(save(run, job->model_path, NULL));
    if (run->owns_checkpoint)
        unlink(job->checkpoint_path);
    const bool has_plot = validate(run, job->plan->steps) == CLI_OK && job->plot_path;
    if (job->plot_path)
        cli_print(stderr, "Wrote %s%s%s\n", job->model_path, has_plot ? " and " : "",
                  has_plot ? job->plot_path : "");
    return CLI_OK;
}

cli_status train_model(voxen_context *ctx, voxen_net *net, const training_job *job)
{
    trainer run = {.job = job, .learn = {.ctx = ctx, .plan = job->plan, .net = net}};
    if (job->checkpoint_path)
        interrupts_hold(HOLD_FOR_TRAINING);
    cli_status status = run_job(&run);
    if (job->checkpoint_path)
        interrupts_release();
    feeder_stop(run.feed);
    voxen_matrix_free(ctx, &run.learn.class_weights);
    voxen_optimizer_destroy(run.learn.optimizer);
    voxen_model_destroy(run.resumed);
    json_decref(run.history);
    json_decref(run.record);
    return status;
}
