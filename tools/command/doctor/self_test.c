/* The doctor's self-test: fixed cases for the fuzzer's judge, and a short training run. */
#include <math.h>
#include <string.h>

#include "doctor.h"
#include "fuzz/judge.h"

#define CASE_SHAPE "rows=400,dims=3,channels=24,out_channels=40,bias=1"
#define REMEDY "Please report this, with the lines above"

enum { ROWS = 400, WIDTH = 4, CLASSES = 3, STEPS = 3 };

static const double loss_tolerance = 1e-3;

static bool passes(judge *court, const char *text, voxen_route route)
{
    fuzz_case item;
    if (fuzz_parse(&item, text) != CLI_OK)
        return false;
    item.routes[0] = route == VOXEN_ROUTE_COUNT ? 0 : 1 + (int32_t)route;
    const int64_t before = route == VOXEN_ROUTE_COUNT ? -1 : court->covered.routes[route];
    if (!judge_passes(court, &item))
        return false;
    snprintf(court->reason, sizeof court->reason, "it did not run");
    return before < 0 || court->covered.routes[route] > before;
}

static void test_operators(checkup *visit, const char *topic, judge *court)
{
    for (int op = OP_NONE + 1; op < OP_COUNT; op++) {
        for (voxen_dtype dtype = VOXEN_F32; dtype <= VOXEN_F64; dtype++) {
            char text[CASE_TEXT_SIZE];
            snprintf(text, sizeof text, "op=%s,dtype=%s,size=2,stride=2," CASE_SHAPE,
                     fuzz_op_names[op], voxen_dtype_name(dtype));
            if (!passes(court, text, VOXEN_ROUTE_COUNT)) {
                doctor_report(visit, VERDICT_PROBLEM, topic,
                              "%s. " REMEDY "; voxen fuzz --replay %s", court->reason, text);
                return;
            }
        }
    }
}

static bool is_vendors(voxen_route route)
{
    return route == VOXEN_ROUTE_GATHER_CUBLAS || route == VOXEN_ROUTE_PAIR_CUBLAS ||
           route == VOXEN_ROUTE_SEGMENT_CUSPARSE;
}

static const char *case_for(voxen_route route)
{
    switch (route) {
    case VOXEN_ROUTE_SEGMENT_KERNEL:
    case VOXEN_ROUTE_SEGMENT_CUSPARSE:
        return "op=quantize," CASE_SHAPE;
    case VOXEN_ROUTE_ATTENTION_MMA:
    case VOXEN_ROUTE_ATTENTION_PLAIN:
        return "op=attention,dtype=f16,variant=1," CASE_SHAPE;
    case VOXEN_ROUTE_GATHER_DEPTHWISE:
    case VOXEN_ROUTE_PAIR_DEPTHWISE:
        return "op=channelwise,size=3," CASE_SHAPE;
    case VOXEN_ROUTE_GATHER_SCALAR:
    case VOXEN_ROUTE_PAIR_SCALAR:
        return "op=conv,size=3," CASE_SHAPE;
    case VOXEN_ROUTE_GATHER_RESIDENT:
        return "op=conv,dtype=f16," CASE_SHAPE;
    case VOXEN_ROUTE_PAIR_CUBLAS:
        return "op=conv," CASE_SHAPE;
    default:
        return "op=conv,dtype=f16,size=3," CASE_SHAPE;
    }
}

/* Returns how many passed. */
static int test_routes(checkup *visit, const char *topic, judge *court)
{
    int passed = 0;
    for (voxen_route route = 0; route < VOXEN_ROUTE_COUNT; route++) {
        const char *name = voxen_route_name(route);
        if (!court->device.usable[route])
            continue;
        if (passes(court, case_for(route), route))
            passed++;
        else if (is_vendors(route))
            doctor_report(visit, VERDICT_NOTE, topic,
                          "route %s: %s. Voxen's own kernels take its place", name, court->reason);
        else
            doctor_report(visit, VERDICT_PROBLEM, topic, "route %s: %s. " REMEDY, name,
                          court->reason);
    }
    return passed;
}

/* Planned for one multiprocessor, a few rows get the largest tiles, which need the most shared
 * memory and registers. */
static void test_large_tiles(checkup *visit, const char *topic, judge *court)
{
    static const int32_t widths[][2] = {{96, 96}, {128, 256}};
    voxen_context_limit_multiprocessors(court->device.ctx, 1);
    for (int i = 0; i < COUNT_OF(widths); i++) {
        for (voxen_dtype dtype = VOXEN_F32; dtype <= VOXEN_BF16; dtype++) {
            char text[CASE_TEXT_SIZE];
            snprintf(text, sizeof text,
                     "op=conv,dtype=%s,size=2,rows=500,dims=3,channels=%d,out_channels=%d",
                     voxen_dtype_name(dtype), widths[i][0], widths[i][1]);
            if (!passes(court, text, VOXEN_ROUTE_COUNT)) {
                doctor_report(visit, VERDICT_PROBLEM, topic,
                              "%s, in the largest tiles: %s. " REMEDY, text, court->reason);
                return;
            }
        }
    }
}

typedef struct lesson {
    voxen_matrix coordinates, features, labels, gradient;
    voxen_manager *manager;
    voxen_map *map;
    voxen_net *net;
    voxen_optimizer *optimizer;
} lesson;

#define TRY(call)                                                                                  \
    if ((status = (call)) != VOXEN_OK)                                                             \
    return status

static voxen_status upload(voxen_context *ctx, voxen_matrix *copy, voxen_matrix host)
{
    const voxen_status status = voxen_matrix_allocate(ctx, copy, host.rows, host.cols, host.dtype);
    return status == VOXEN_OK ? voxen_matrix_copy(ctx, copy, &host) : status;
}

static voxen_status prepare(voxen_context *ctx, lesson *task)
{
    int32_t coordinates[ROWS][WIDTH], labels[ROWS];
    float features[ROWS];
    for (int row = 0; row < ROWS; row++) {
        memcpy(coordinates[row], (int32_t[]){0, row % 20 * 3, row / 20, row % 3},
               sizeof *coordinates);
        labels[row] = row % CLASSES;
        features[row] = (float)(row % 7);
    }
    const voxen_minkunet_options shape = {
        sizeof shape, "14A", 1, CLASSES, .stem_channels = 8, .planes = {8, 8, 8, 8, 8, 8, 8, 8}};
    const voxen_optimizer_options steps = {sizeof steps, .epsilon = 1e-3, .clip_norm = 1};
    voxen_status status;
    TRY(upload(ctx, &task->coordinates, voxen_host_matrix(coordinates, ROWS, WIDTH, VOXEN_I32)));
    TRY(upload(ctx, &task->features, voxen_host_matrix(features, ROWS, 1, VOXEN_F32)));
    TRY(upload(ctx, &task->labels, voxen_host_matrix(labels, ROWS, 1, VOXEN_I32)));
    TRY(voxen_matrix_allocate(ctx, &task->gradient, ROWS, CLASSES, VOXEN_F32));
    TRY(voxen_manager_create(ctx, &task->manager, WIDTH - 1));
    TRY(voxen_map_insert(ctx, task->manager, &task->map, NULL, &task->coordinates, NULL));
    TRY(voxen_net_create_minkunet(ctx, &task->net, &shape));
    TRY(voxen_net_initialize(ctx, task->net, VOXEN_F32, 0));
    return voxen_optimizer_create(ctx, &task->optimizer, task->net, &steps);
}

static voxen_status take_step(voxen_context *ctx, double *loss, const lesson *task, voxen_run **run)
{
    voxen_status status;
    TRY(voxen_net_forward(ctx, task->net, run,
                          &(voxen_tensor){task->map, .features = task->features}, 1,
                          VOXEN_RUN_TRAINING));
    TRY(voxen_cross_entropy(ctx, loss, &task->gradient, &voxen_run_output(*run, 0)->features,
                            &task->labels, NULL));
    TRY(voxen_run_backward(ctx, *run, NULL, &task->gradient, false));
    return voxen_optimizer_step(ctx, task->optimizer);
}

/* Gives the last step's loss. */
static voxen_status train(voxen_context *ctx, double *loss)
{
    lesson task = {0};
    voxen_status status = prepare(ctx, &task);
    for (int step = 0; step < STEPS && status == VOXEN_OK; step++) {
        voxen_run *run = NULL;
        status = take_step(ctx, loss, &task, &run);
        voxen_run_destroy(run);
    }
    voxen_optimizer_destroy(task.optimizer);
    voxen_net_destroy(task.net);
    voxen_map_release(task.map);
    voxen_manager_release(task.manager);
    voxen_matrix *matrices[] = {&task.coordinates, &task.features, &task.labels, &task.gradient};
    for (int i = 0; i < COUNT_OF(matrices); i++)
        voxen_matrix_free(ctx, matrices[i]);
    return status;
}

static void test_training(checkup *visit, const char *topic, const judge *court)
{
    voxen_context *contexts[] = {court->device.source, court->reference};
    double losses[COUNT_OF(contexts)] = {0};
    for (int i = 0; i < COUNT_OF(contexts); i++) {
        if (train(contexts[i], &losses[i]) != VOXEN_OK) {
            doctor_report(visit, VERDICT_PROBLEM, topic, "%s", voxen_context_error(contexts[i]));
            return;
        }
    }
    if (!(fabs(losses[0] - losses[1]) <= loss_tolerance))
        doctor_report(visit, VERDICT_PROBLEM, topic,
                      "training gives a loss of %g, but the reference %g. " REMEDY, losses[0],
                      losses[1]);
}

void doctor_self_test(checkup *visit, const char *topic, const cli_device *device)
{
    const voxen_context_options options = {sizeof options, .backend = VOXEN_BACKEND_REFERENCE};
    const int earlier_problems = visit->problems;
    judge court = {0};
    if (voxen_context_create(&court.reference, &options, NULL) != VOXEN_OK ||
        fuzz_device_open(&court.device, device, true) != CLI_OK) {
        doctor_report(visit, VERDICT_PROBLEM, topic,
                      "the self-test cannot start; free some memory");
    } else {
        test_operators(visit, topic, &court);
        const int routes = test_routes(visit, topic, &court);
        test_training(visit, topic, &court);
        if (voxen_context_backend(court.device.ctx) == VOXEN_BACKEND_CUDA)
            test_large_tiles(visit, topic, &court);
        if (visit->problems == earlier_problems)
            doctor_report(visit, VERDICT_OK, topic,
                          "%d operators, %d routes and training agree with the reference",
                          OP_COUNT - 1, routes);
    }
    fuzz_device_close(&court.device);
    voxen_context_destroy(court.reference);
}
