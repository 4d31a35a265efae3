#include "judge.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { TARGET, REPEAT, REFERENCE, MAGNITUDE, TRIALS, LARGE_ROWS = 50000, SHRINK_SECONDS = 30 };

static fuzz_operator *const operators[OP_COUNT] = {
    [OP_CONV] = fuzz_conv,
    [OP_CHANNELWISE] = fuzz_channelwise,
    [OP_POOL] = fuzz_pool,
    [OP_GLOBAL_POOL] = fuzz_global_pool,
    [OP_BROADCAST] = fuzz_broadcast,
    [OP_INSTANCE_NORM] = fuzz_instance_norm,
    [OP_QUANTIZE] = fuzz_quantize,
    [OP_SPLAT] = fuzz_splat,
    [OP_INTERPOLATE] = fuzz_interpolate,
    [OP_SPMM] = fuzz_spmm,
    [OP_PRUNE] = fuzz_prune,
    [OP_UNION] = fuzz_union,
    [OP_DENSE] = fuzz_dense,
    [OP_BATCH_NORM] = fuzz_batch_norm,
    [OP_CONV_NORM] = fuzz_conv_norm,
    [OP_ACTIVATION] = fuzz_activation,
    [OP_GRAPH] = fuzz_graph,
    [OP_ROWS] = fuzz_rows,
    [OP_ORDER] = fuzz_order,
    [OP_ATTENTION] = fuzz_attention,
    [OP_SEARCH] = fuzz_search,
    [OP_FRAME] = fuzz_frame,
};

static void run_trial(trial *t, void *const *streams)
{
    const fuzz_case *item = t->item;
    voxen_insert_options options = {.struct_size = sizeof options};
    for (int axis = 0; axis < item->dims; axis++)
        options.tensor_stride[axis] = item->tensor_stride;
    voxen_map *map = NULL;
    t->random = random_start((uint64_t)item->seed, 0);
    CALL(t, voxen_context_set_stream(t->ctx, streams ? streams[item->streams] : NULL));
    CALL(t, voxen_manager_create(t->ctx, &t->manager, item->dims));
    const tensor sites = trial_upload(t, draw_coordinates(t, item->rows), VOXEN_I32);
    CALL(t, voxen_map_insert(t->ctx, t->manager, &map, NULL, &sites.matrix, &options));
    hold_map(t, map);

    for (int step = 0; step < CHAIN_LENGTH && t->status == VOXEN_OK; step++) {
        t->op = item->ops[step];
        if (t->op == OP_NONE)
            continue;
        /* Later steps read maps that were built on another stream. */
        if (streams && item->streams && step > 0)
            CALL(t, voxen_context_set_stream(t->ctx, streams[1 + step % 2]));
        map = operators[t->op](t, map);
        trial_free_matrices(t);
    }
    trial_free_matrices(t);
    trial_free_handles(t);
}

static int significand_bits(voxen_dtype dtype)
{
    return dtype == VOXEN_F64 ? 53 : dtype == VOXEN_F32 ? 24 : dtype == VOXEN_F16 ? 11 : 8;
}

/* The distance between neighbouring values of the type, around `value`. */
static double spacing(double value, voxen_dtype dtype)
{
    enum { F16_LOWEST_EXPONENT = -14, F32_LOWEST_EXPONENT = -126 };
    const int lowest = dtype == VOXEN_F16 ? F16_LOWEST_EXPONENT : F32_LOWEST_EXPONENT;
    const int exponent = value == 0 ? lowest : ilogb(value);
    return ldexp(1, (exponent < lowest ? lowest : exponent) + 1 - significand_bits(dtype));
}

static double rounded(double value, voxen_dtype dtype)
{
    const double f16_limit = 65504, unit = spacing(value, dtype);
    const double result = nearbyint(value / unit) * unit;
    return dtype == VOXEN_F16 && fabs(result) > f16_limit ? copysign(INFINITY, value) : result;
}

/* One rounding of the output, and the accumulator's error on the sum of absolute terms. That error
 * grows as the square root of a long sum's length; tensor cores double it by truncating. Among the
 * subnormal numbers a step's error stops shrinking with its terms. */
static bool agrees(double got, double want, double magnitude, const record *result,
                   const fuzz_case *item)
{
    const tolerance bound = result->bound;
    if (bound.terms == 0)
        return got == want;
    if (item->integers && !bound.inexact)
        return got == rounded(want, result->dtype);
    const voxen_dtype sums = item->dtype == VOXEN_F64 && !bound.f32_weights ? VOXEN_F64 : VOXEN_F32;
    const double steps = 4 + fmin((double)bound.terms, 8 * sqrt((double)bound.terms));
    const double total = bound.magnitude > 0 ? bound.magnitude : fabs(magnitude);
    const double least = total == 0 ? 0 : sums == VOXEN_F64 ? DBL_MIN : FLT_MIN;
    const double error = 2 * steps * ldexp(fmax(total, least), -significand_bits(sums)) +
                         bound.roundings * ldexp(total, -significand_bits(result->dtype));
    return got == rounded(want, result->dtype) ||
           fabs(got - want) <= error + spacing(fabs(want) + error, result->dtype) / 2;
}

#define blame(court, ...) (snprintf((court)->reason, sizeof(court)->reason, __VA_ARGS__), false)

static bool compare_record(judge *court, const trial *trials, int index)
{
    const record *result = &trials[TARGET].records[index];
    const values got = result->host, want = trials[REFERENCE].records[index].host;
    const values again = trials[REPEAT].records[index].host;
    const double *magnitudes = trials[MAGNITUDE].records[index].host.data;
    const char *op = fuzz_op_names[result->op];
    if (got.rows != want.rows || got.cols != want.cols)
        return blame(court, "%s: %s is %d by %d, but the reference's is %d by %d", op, result->name,
                     (int)got.rows, (int)got.cols, (int)want.rows, (int)want.cols);
    for (int64_t i = 0; i < got.rows * got.cols; i++)
        if (!agrees(got.data[i], want.data[i], magnitudes[i], result, trials->item))
            return blame(court, "%s: %s[%d, %d] is %.17g, but the reference gives %.17g", op,
                         result->name, (int)(i / got.cols), (int)(i % got.cols), got.data[i],
                         want.data[i]);
    if (again.rows != got.rows ||
        memcmp(got.data, again.data, (size_t)(got.rows * got.cols) * sizeof(double)) != 0)
        return blame(court, "%s: %s differs between two runs", op, result->name);
    return true;
}

static bool compare(judge *court, const trial *trials)
{
    const trial *reference = &trials[REFERENCE];
    for (int i = 0; i < TRIALS; i++) {
        if (trials[i].complaint[0])
            return blame(court, "%s", trials[i].complaint);
        if (trials[i].status != reference->status)
            return blame(court, "the result is '%.300s', but the reference's is '%.300s'",
                         trials[i].status ? trials[i].error.message : "ok",
                         reference->status ? reference->error.message : "ok");
    }
    if (reference->status != VOXEN_OK && reference->status != VOXEN_ERR_RANGE)
        return blame(court, "the reference fails: %.600s", reference->error.message);
    for (int i = 0; i < TRIALS; i++)
        if (trials[i].record_count != reference->record_count)
            return blame(court, "'%.600s' comes at another step than in the reference",
                         trials[i].error.message);
    for (int i = 0; i < reference->record_count; i++)
        if (!compare_record(court, trials, i))
            return false;
    if (court->device.bad_guards > 0)
        return blame(court, "memory beside a block was written");
    if (court->device.blocks != 0)
        return blame(court, "%d blocks of memory were not given back", (int)court->device.blocks);
    return true;
}

static void count(coverage *covered, const trial *reference, voxen_counters counters)
{
    covered->cases++;
    covered->independent_checks += reference->independent_checks;
    if (reference->status != VOXEN_OK) {
        covered->refused++;
        return;
    }
    covered->large += reference->item->rows >= LARGE_ROWS;
    for (int step = 0; step < CHAIN_LENGTH; step++)
        covered->ops[reference->item->ops[step]]++;
    for (int route = 0; route < VOXEN_ROUTE_COUNT; route++)
        covered->routes[route] += counters.routes[route] > 0;
}

/* cuBLAS's sums depend on the number of rows, which a queued frame pads. So those never take it. */
static bool can_force(const fuzz_case *item, voxen_route route)
{
    for (int i = 0; i < CHAIN_LENGTH; i++)
        if (item->ops[i] == OP_FRAME)
            return route != VOXEN_ROUTE_GATHER_CUBLAS;
    return true;
}

static bool force_routes(judge *court, const fuzz_case *item)
{
    voxen_context *ctx = court->device.ctx;
    voxen_context_reset_routes(ctx);
    voxen_context_reset_counters(ctx);
    voxen_context_allow_tf32(ctx, item->tf32 && item->integers);
    for (int i = 0; i < ROUTE_FAMILIES; i++)
        if (item->routes[i] && can_force(item, item->routes[i] - 1) &&
            voxen_context_force_route(ctx, item->routes[i] - 1) != VOXEN_OK)
            return blame(court, "%.600s", voxen_context_error(ctx));
    return true;
}

bool judge_passes(judge *court, const fuzz_case *item)
{
    if (item->cloud == CLOUD_SCAN && !court->scan)
        return blame(court, "the case needs the real scan that --data gave it");
    if (!force_routes(court, item))
        return false;
    trial *trials = cli_array(TRIALS, sizeof *trials);
    if (!trials)
        return blame(court, "out of memory");
    court->device.bad_guards = court->device.blocks = 0;
    for (int i = 0; i < TRIALS; i++) {
        trial *t = &trials[i];
        t->item = item;
        t->scan = court->scan;
        t->role = i == REFERENCE ? ROLE_REFERENCE : i == MAGNITUDE ? ROLE_MAGNITUDE : ROLE_TARGET;
        t->ctx = t->role == ROLE_TARGET ? court->device.ctx : court->reference;
        t->starved = i == REPEAT && item->faults ? &court->device : NULL;
        run_trial(t, t->role == ROLE_TARGET ? court->device.streams : NULL);
    }
    const bool passed = compare(court, trials);
    if (passed)
        count(&court->covered, &trials[REFERENCE], voxen_context_counters(court->device.ctx));
    for (int i = 0; i < TRIALS; i++)
        trial_free(&trials[i]);
    free(trials);
    return passed;
}

void judge_shrink(judge *court, fuzz_case *item)
{
    const coverage covered = court->covered;
    char reason[sizeof court->reason];
    memcpy(reason, court->reason, sizeof reason);
    const double deadline = cli_seconds() + SHRINK_SECONDS;
    for (bool progress = true; progress;) {
        progress = false;
        fuzz_case simpler = *item;
        for (int attempt = 0; cli_seconds() < deadline && fuzz_simplify(&simpler, attempt);
             attempt++) {
            const bool has_op = simpler.ops[0] || simpler.ops[1] || simpler.ops[2];
            if (has_op && memcmp(&simpler, item, sizeof simpler) != 0 &&
                !judge_passes(court, &simpler)) {
                *item = simpler;
                memcpy(reason, court->reason, sizeof reason);
                progress = true;
            }
            simpler = *item;
        }
    }
    court->covered = covered;
    memcpy(court->reason, reason, sizeof reason);
}
