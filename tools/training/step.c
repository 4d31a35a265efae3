#include "step.h"

/* The device matrices of a step. */
enum {
    COORDINATES,
    POINT_FEATURES,
    POINT_CLASSES,
    VOXEL_MEANS,
    VOXEL_FEATURES,
    POINT_SCORES,
    POINT_GRADIENTS,
    VOXEL_GRADIENTS,
    MATRIX_COUNT,
};

typedef struct step {
    voxen_context *ctx;
    voxen_matrix matrices[MATRIX_COUNT];
    voxen_manager *manager;
    voxen_map *map;
    voxen_point_map *point_map;
    voxen_run *run;
} step;

static cli_status allocate(step *work, int which, int64_t rows, int64_t cols, voxen_dtype dtype)
{
    return cli_check(work->ctx,
                     voxen_matrix_allocate(work->ctx, &work->matrices[which], rows, cols, dtype));
}

static cli_status copy_in(step *work, int which, voxen_matrix from, voxen_dtype dtype)
{
    CLI_TRY(allocate(work, which, from.rows, from.cols, dtype));
    return cli_check(work->ctx, voxen_matrix_copy(work->ctx, &work->matrices[which], &from));
}

static cli_status upload(step *work, feeder *feed, int32_t channels)
{
    const batch *next;
    CLI_TRY(feeder_take(feed, &next));
    int64_t points = next->points;
    CLI_TRY(copy_in(work, COORDINATES,
                    voxen_host_matrix(next->coordinates, points, COORDINATE_COLUMNS, VOXEN_I32),
                    VOXEN_I32));
    CLI_TRY(copy_in(work, POINT_FEATURES,
                    voxen_host_matrix(next->features, points, channels, VOXEN_F32), VOXEN_F32));
    CLI_TRY(copy_in(work, POINT_CLASSES, voxen_host_matrix(next->classes, points, 1, VOXEN_I32),
                    VOXEN_I32));
    feeder_release(feed);
    return CLI_OK;
}

static cli_status quantize(step *work)
{
    voxen_context *ctx = work->ctx;
    const voxen_matrix *points = &work->matrices[POINT_FEATURES];
    int64_t voxels;
    CLI_TRY_ENGINE(ctx, voxen_manager_create(ctx, &work->manager, AXES));
    CLI_TRY_ENGINE(ctx, voxen_map_insert(ctx, work->manager, &work->map, &work->point_map,
                                         &work->matrices[COORDINATES], NULL));
    CLI_TRY_ENGINE(ctx, voxen_map_rows(ctx, work->map, &voxels));
    CLI_TRY(allocate(work, VOXEL_MEANS, voxels, points->cols, VOXEN_F32));
    CLI_TRY_ENGINE(ctx, voxen_quantize(ctx, work->point_map, &work->matrices[VOXEL_MEANS], points,
                                       VOXEN_REDUCE_MEAN));
    return copy_in(work, VOXEL_FEATURES, work->matrices[VOXEL_MEANS], activation_dtype(ctx));
}

/* The loss is taken on the points, as the scores are, so a voxel may hold several classes. */
static cli_status take_loss(step *work, const voxen_matrix *class_weights, double *loss)
{
    voxen_context *ctx = work->ctx;
    const voxen_matrix *scores = &voxen_run_output(work->run, 0)->features;
    const voxen_matrix *matrices = work->matrices;
    int64_t points = matrices[POINT_CLASSES].rows;
    CLI_TRY(allocate(work, POINT_SCORES, points, scores->cols, scores->dtype));
    CLI_TRY(allocate(work, POINT_GRADIENTS, points, scores->cols, scores->dtype));
    CLI_TRY(allocate(work, VOXEL_GRADIENTS, scores->rows, scores->cols, scores->dtype));

    voxen_loss_options options = {.struct_size = sizeof options, .class_weights = class_weights};
    CLI_TRY_ENGINE(ctx, voxen_slice(ctx, work->point_map, &matrices[POINT_SCORES], scores));
    CLI_TRY_ENGINE(ctx, voxen_cross_entropy(ctx, loss, &matrices[POINT_GRADIENTS],
                                            &matrices[POINT_SCORES], &matrices[POINT_CLASSES],
                                            &options));
    return cli_check(ctx, voxen_slice_gradient(ctx, work->point_map, &matrices[VOXEL_GRADIENTS],
                                               &matrices[POINT_GRADIENTS]));
}

/* They depend on the step alone, so that a resumed run draws what an unbroken one would. */
static void seed_nodes(const learner *self)
{
    const int64_t steps = voxen_optimizer_get_state(self->optimizer)->steps;
    random_source random = random_start(~(uint64_t)self->plan->seed, (uint64_t)steps);
    for (voxen_value node = 0; node < voxen_net_node_count(self->net); node++)
        voxen_net_set_seed(self->net, node, random_bits(&random));
}

static cli_status run_step(step *work, const learner *self, feeder *feed, double *loss)
{
    voxen_context *ctx = work->ctx;
    CLI_TRY(upload(work, feed, self->plan->model.feature_count));
    CLI_TRY(quantize(work));
    seed_nodes(self);
    voxen_tensor input = {work->map, .features = work->matrices[VOXEL_FEATURES]};
    CLI_TRY_ENGINE(ctx,
                   voxen_net_forward(ctx, self->net, &work->run, &input, 1, VOXEN_RUN_TRAINING));
    CLI_TRY(take_loss(work, &self->class_weights, loss));
    CLI_TRY_ENGINE(
        ctx, voxen_run_backward(ctx, work->run, NULL, &work->matrices[VOXEL_GRADIENTS], false));
    return cli_check(ctx, voxen_optimizer_step(ctx, self->optimizer));
}

cli_status learner_step(const learner *self, feeder *feed, double *loss)
{
    step work = {.ctx = self->ctx};
    cli_status status = run_step(&work, self, feed, loss);
    voxen_run_destroy(work.run);
    voxen_point_map_release(work.point_map);
    voxen_map_release(work.map);
    voxen_manager_release(work.manager);
    for (int i = 0; i < MATRIX_COUNT; i++)
        voxen_matrix_free(self->ctx, &work.matrices[i]);
    return status;
}
