/* voxen fuzz */
#include <inttypes.h>
#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "commands.h"
#include "fuzz/judge.h"
#include "voxen/io.h"

enum { MAX_JOBS = 64, DEFAULT_SECONDS = 10, SCAN_WIDTH = 4 };

static const double scan_voxel = 0.1;

typedef struct campaign {
    int64_t seed, cases, jobs;
    double seconds, started;
    fuzz_op op;
    const char *replay, *scan_path, *failure_path;
    cli_device device;
    bool json, faults;
    voxen_matrix scan;
    atomic_int_fast64_t next_case;
    atomic_bool stopped;
} campaign;

typedef struct worker {
    campaign *plan;
    judge court;
    pthread_t thread;
    bool failed;
    fuzz_case failure;
    int64_t failed_number;
    double failed_after;
} worker;

static _Thread_local char current_case[CASE_TEXT_SIZE];

static void report_crash(int signal_number)
{
    const char *parts[] = {"\nvoxen: crashed in this case, which --replay runs:\n", current_case,
                           "\n"};
    for (int i = 0; i < COUNT_OF(parts) && write(STDERR_FILENO, parts[i], strlen(parts[i])) >= 0;)
        i++;
    raise(signal_number);
}

static void watch_for_crashes(void)
{
    static const int signals[] = {SIGSEGV, SIGBUS, SIGFPE, SIGABRT};
    struct sigaction action = {.sa_handler = report_crash, .sa_flags = SA_RESETHAND}, old;
    for (int i = 0; i < COUNT_OF(signals); i++) /* A sanitizer's handler says more. */
        if (sigaction(signals[i], NULL, &old) == 0 && old.sa_handler == SIG_DFL)
            sigaction(signals[i], &action, NULL);
}

static cli_status parse(campaign *plan, int argc, char **argv)
{
    const char *op = NULL;
    plan->jobs = 1;
    plan->failure_path = "voxen-fuzz-failure.txt";
    const cli_option options[] = {
        {"--seed", "N", "decides every case (default: 0)", .integer = &plan->seed,
         .max = UINT32_MAX},
        {"--seconds", "N", "stop after this long (default: 10, unless --cases is given)",
         .number = &plan->seconds, .min = 0.001, .max = 1e9},
        {"--cases", "N", "stop after this many", .integer = &plan->cases, .min = 1, .max = 1e15},
        {"--op", "NAME", "only this operator", .text = &op},
        {"--replay", "CASE", "run a case's text, or a file with one case a line",
         .text = &plan->replay},
        {"--faults", NULL, "fail every allocation once, in all cases and not just a few",
         .flag = &plan->faults},
        {"--data", "FILE", "a real cloud to take coordinates from as well",
         .text = &plan->scan_path},
        {"--jobs", "N", "cases at a time (default: 1)", .integer = &plan->jobs, .min = 1,
         .max = MAX_JOBS},
        {"--out", "FILE", "where a failing case goes (default: voxen-fuzz-failure.txt)",
         .text = &plan->failure_path},
    };
    cli_syntax syntax = {
        "Runs random operators on a back end and on the CPU reference, and compares\n"
        "them. The first failure is shrunk and saved.",
        options, COUNT_OF(options), &plan->json, &plan->device};
    CLI_TRY(cli_parse(&syntax, argc, argv));
    if (plan->seconds == 0)
        plan->seconds = plan->cases ? INFINITY : DEFAULT_SECONDS;
    plan->op = op ? fuzz_op_named(op) : OP_NONE;
    if (!op || plan->op != OP_NONE)
        return CLI_OK;
    cli_complain("unknown operator '%s'; the operators are:", op);
    for (int i = OP_NONE + 1; i < OP_COUNT; i++)
        fprintf(stderr, "  %s\n", fuzz_op_names[i]);
    return CLI_USAGE;
}

static cli_status load_scan(campaign *plan)
{
    voxen_cloud *cloud;
    voxen_error error;
    if (voxen_cloud_read(&cloud, plan->scan_path, NULL, &error) != VOXEN_OK)
        return cli_fail("%s", error.message);
    int64_t points = voxen_cloud_points(cloud);
    const voxen_feature one = {.source = VOXEN_FEATURE_ONE, .scale = 1};
    const voxen_model_info info = {sizeof info, scan_voxel, 1, .features = &one};
    plan->scan = voxen_host_matrix(cli_array(points * SCAN_WIDTH, sizeof(int32_t)), points,
                                   SCAN_WIDTH, VOXEN_I32);
    voxen_matrix features =
        voxen_host_matrix(cli_array(points, sizeof(float)), points, 1, VOXEN_F32);
    voxen_status status = voxen_cloud_preprocess(cloud, &plan->scan, &features, &info, 0, &error);
    free(features.data);
    voxen_cloud_destroy(cloud);
    if (status != VOXEN_OK || points == 0)
        return cli_fail("%s: %s", plan->scan_path, points ? error.message : "there are no points");
    return CLI_OK;
}

static void *work(void *argument)
{
    worker *self = argument;
    campaign *plan = self->plan;
    while (!plan->stopped && cli_seconds() - plan->started < plan->seconds) {
        int64_t number = plan->next_case++;
        if (plan->cases && number >= plan->cases)
            break;
        random_source random = random_start((uint64_t)plan->seed, (uint64_t)number);
        fuzz_case item = fuzz_draw(&random, plan->op, self->court.device.usable, self->court.scan);
        item.faults |= plan->faults;
        fuzz_format(current_case, &item);
        if (judge_passes(&self->court, &item))
            continue;
        plan->stopped = true;
        self->failed = true;
        self->failure = item;
        self->failed_number = number;
        self->failed_after = cli_seconds() - plan->started;
    }
    return NULL;
}

static void describe_failure(const worker *self)
{
    const campaign *plan = self->plan;
    fuzz_format(current_case, &self->failure);
    cli_complain("case %" PRId64 " of seed %" PRId64 " failed after %.1f s: %s\n  %s",
                 self->failed_number, plan->seed, self->failed_after, self->court.reason,
                 current_case);
}

static cli_status save_failure(worker *self)
{
    const campaign *plan = self->plan;
    char text[CASE_TEXT_SIZE];
    /* A GPU that has faulted fails every case, so nothing could be learnt from smaller ones. */
    if (voxen_context_synchronize(self->court.device.source) == VOXEN_OK)
        judge_shrink(&self->court, &self->failure);
    fuzz_format(text, &self->failure);
    fprintf(stderr, "Shrunk, %s\n  %s\n", self->court.reason, text);
    FILE *file = fopen(plan->failure_path, "w");
    bool saved = file && fprintf(file, "%s\n", text) > 0;
    if ((file && fclose(file) != 0) || !saved)
        return cli_fail("%s: cannot write; give the text above to --replay", plan->failure_path);
    fprintf(stderr, "Run it again with: voxen fuzz --replay %s\n", plan->failure_path);
    return CLI_FAILED;
}

static coverage add_up(const worker *workers, int64_t count)
{
    coverage all = {0};
    for (int64_t i = 0; i < count; i++) {
        const coverage *part = &workers[i].court.covered;
        all.cases += part->cases;
        all.refused += part->refused;
        all.large += part->large;
        all.independent_checks += part->independent_checks;
        for (int op = 0; op < OP_COUNT; op++)
            all.ops[op] += part->ops[op];
        for (int route = 0; route < VOXEN_ROUTE_COUNT; route++)
            all.routes[route] += part->routes[route];
    }
    return all;
}

static cli_status report_coverage(const campaign *plan, const worker *workers)
{
    const coverage all = add_up(workers, plan->jobs);
    json_t *ops = json_object(), *routes = json_object();
    json_int_t refusals = 0;
    for (int64_t i = 0; i < plan->jobs; i++)
        refusals += workers[i].court.device.refusals;
    for (int op = OP_NONE + 1; op < OP_COUNT; op++)
        json_object_set_new(ops, fuzz_op_names[op], json_integer(all.ops[op]));
    for (int route = 0; route < VOXEN_ROUTE_COUNT; route++)
        if (workers->court.device.usable[route])
            json_object_set_new(routes, voxen_route_name(route), json_integer(all.routes[route]));
    json_t *report = json_pack(
        "{sI sI sI sI sI so so}", "failed_allocations", refusals, "cases", (json_int_t)all.cases,
        "refused", (json_int_t)all.refused, "large", (json_int_t)all.large, "independent_checks",
        (json_int_t)all.independent_checks, "operators", ops, "routes", routes);
    if (plan->json || !report)
        return cli_print_json(report);

    const char *name;
    json_t *runs;
    printf("%-18s %10s\n", "Operator", "Runs");
    json_object_foreach (ops, name, runs)
        printf("%-18s %10lld\n", name, json_integer_value(runs));
    printf("\n%-18s %10s\n", "Route", "Cases");
    json_object_foreach (routes, name, runs)
        printf("%-18s %10lld\n", name, json_integer_value(runs));
    printf("\n%" PRId64 " cases passed in %.0f s. %" PRId64 " were large, and %" PRId64
           " were refused alike by both sides.\nThe reference passed %" PRId64
           " independent checks, and %lld allocations were made to fail.\n",
           all.cases, cli_seconds() - plan->started, all.large, all.refused, all.independent_checks,
           refusals);
    json_decref(report);
    return CLI_OK;
}

static cli_status replay_case(worker *self, const char *text)
{
    fuzz_case item;
    CLI_TRY(fuzz_parse(&item, text));
    fuzz_format(current_case, &item);
    return judge_passes(&self->court, &item)
               ? CLI_OK
               : cli_fail("%s\n  %s", self->court.reason, current_case);
}

static cli_status replay(const campaign *plan, worker *self)
{
    FILE *file = fopen(plan->replay, "r");
    cli_status status = file ? CLI_OK : replay_case(self, plan->replay);
    for (char line[CASE_TEXT_SIZE]; file && status == CLI_OK && fgets(line, sizeof line, file);)
        if (line[strspn(line, " \r\n")])
            status = replay_case(self, line);
    if (file)
        fclose(file);
    CLI_TRY(status);
    return self->court.covered.cases ? report_coverage(plan, self)
                                     : cli_fail("%s holds no case", plan->replay);
}

static cli_status open_worker(worker *self, campaign *plan, bool first)
{
    voxen_context_options options = {sizeof options, .backend = VOXEN_BACKEND_REFERENCE};
    voxen_error error;
    self->plan = plan;
    self->court.scan = plan->scan.data ? &plan->scan : NULL;
    if (voxen_context_create(&self->court.reference, &options, &error) != VOXEN_OK)
        return cli_fail("%s", error.message);
    return fuzz_device_open(&self->court.device, &plan->device, first);
}

static cli_status run_campaign(campaign *plan, worker *workers)
{
    if (plan->scan_path)
        CLI_TRY(load_scan(plan));
    for (int64_t i = 0; i < plan->jobs; i++)
        CLI_TRY(open_worker(&workers[i], plan, i == 0));
    fprintf(stderr, "Device: %s\n", voxen_context_description(workers->court.device.source));
    watch_for_crashes();
    plan->started = cli_seconds();
    if (plan->replay)
        return replay(plan, workers);

    int64_t running = 1;
    while (running < plan->jobs &&
           pthread_create(&workers[running].thread, NULL, work, &workers[running]) == 0)
        running++;
    work(workers);
    while (--running > 0)
        pthread_join(workers[running].thread, NULL);
    worker *first = NULL;
    for (int64_t i = 0; i < plan->jobs; i++) {
        if (!workers[i].failed)
            continue;
        describe_failure(&workers[i]);
        if (!first || workers[i].failed_after < first->failed_after)
            first = &workers[i];
    }
    return first ? save_failure(first) : report_coverage(plan, workers);
}

cli_status command_fuzz(int argc, char **argv)
{
    campaign plan = {0};
    CLI_TRY(parse(&plan, argc, argv));
    worker *workers = cli_array(plan.jobs, sizeof *workers);
    if (!workers)
        return cli_no_memory();
    cli_status status = run_campaign(&plan, workers);
    for (int64_t i = 0; i < plan.jobs; i++) {
        fuzz_device_close(&workers[i].court.device);
        voxen_context_destroy(workers[i].court.reference);
    }
    free(workers);
    free(plan.scan.data);
    return status;
}
