/* voxen bench */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "bench/bench.h"
#include "commands.h"

/* What an H100 SXM sustains on dense 16-bit products, and from its memory. */
static const double gpu_flop_rate = 790e12, gpu_byte_rate = 3.0e12;

typedef struct bench_request {
    const char *folder, *part, *workload, *dtype, *routes, *model;
    double teraflops, terabytes;
    cli_device device;
    bool json;
} bench_request;

static const struct {
    const char *name;
    cli_status (*run)(bench *run, const workload *load);
    bool only_by_name; /* It takes minutes on a CPU. */
} parts[] = {
    {"layers", .run = bench_layers},   {"groups", .run = bench_groups},
    {"maps", .run = bench_maps},       {"operators", .run = bench_operators},
    {"network", .run = bench_network}, {"transformers", bench_transformers, .only_by_name = true}};

#define PART_NAMES "layers, groups, maps, operators, network, stream, frames or transformers"

static bool is_chosen(const char *choice, const char *name)
{
    return !choice || strcmp(choice, name) == 0;
}

static cli_status parse(bench_request *request, bench *run, int argc, char **argv)
{
    const cli_option options[] = {
        {"--data", "DIR", "the folder of real scans (default: simulate some)",
         .text = &request->folder},
        {"--only", "PART", PART_NAMES, .text = &request->part},
        {"--workload", "NAME", "kitti, street, room4 or kitti10, with --data",
         .text = &request->workload},
        {"--model", "FILE", "time only the frames of this model", .text = &request->model},
        {"--dtype", "TYPE", "f16, bf16, f32 or tf32 (default: f16 on a GPU, else f32)",
         .text = &request->dtype},
        {"--routes", "LIST", "force kernel routes, such as gather-mma,pair-mma",
         .text = &request->routes},
        {"--tflops", "RATE", "the floors' arithmetic, in 10^12 FLOP/s",
         .number = &request->teraflops, .min = 1e-6, .max = 1e6},
        {"--tbps", "RATE", "the floors' memory traffic, in 10^12 bytes/s",
         .number = &request->terabytes, .min = 1e-6, .max = 1e6},
    };
    cli_syntax syntax = {
        "Times layers, maps, other operators and MinkUNet34C, each beside its floor: the\n"
        "time that its useful arithmetic or its memory traffic alone would take. The\n"
        "rates default to an H100's on a GPU, and are measured on a CPU.",
        options, COUNT_OF(options), &request->json, &request->device};
    CLI_TRY(cli_parse(&syntax, argc, argv));

    if (request->model && !is_chosen(request->part, "frames"))
        return cli_misuse("--model goes only with the part 'frames'");
    request->part = request->model ? "frames" : request->part;
    bool known = is_chosen(request->part, "stream") || is_chosen(request->part, "frames");
    for (int i = 0; i < COUNT_OF(parts); i++)
        known |= is_chosen(request->part, parts[i].name);
    if (!known)
        return cli_misuse("--only takes " PART_NAMES ", not '%s'", request->part);
    run->allows_tf32 = request->dtype && strcmp(request->dtype, "tf32") == 0;
    for (run->dtype = VOXEN_F32; run->dtype <= VOXEN_BF16; run->dtype++)
        if (run->allows_tf32 || is_chosen(request->dtype, voxen_dtype_name(run->dtype)))
            return CLI_OK;
    return cli_misuse("--dtype takes f16, bf16, f32 or tf32, not '%s'", request->dtype);
}

static cli_status force_routes(voxen_context *ctx, const char *list)
{
    for (const char *name = list; name && *name;) {
        const size_t length = strcspn(name, ",");
        int route = 0;
        while (route < VOXEN_ROUTE_COUNT && (strlen(voxen_route_name(route)) != length ||
                                             strncmp(voxen_route_name(route), name, length) != 0))
            route++;
        if (route == VOXEN_ROUTE_COUNT)
            return cli_misuse("there is no route '%.*s'; voxen fuzz lists them", (int)length, name);
        CLI_TRY_ENGINE(ctx, voxen_context_force_route(ctx, route));
        name += length + (name[length] == ',');
    }
    return CLI_OK;
}

static const char *precision_name(const bench *run)
{
    return run->allows_tf32 ? "tf32" : voxen_dtype_name(run->dtype);
}

static cli_status set_up(bench *run, const bench_request *request)
{
    voxen_context_options host = {sizeof host, .threads = request->device.threads};
    voxen_error error;
    CLI_TRY(cli_open_device(&run->ctx, &request->device));
    if (voxen_context_create(&run->host, &host, &error) != VOXEN_OK)
        return cli_fail("%s", error.message);
    /* A card profile keeps all of the GPU's multiprocessors here. */
    CLI_TRY_ENGINE(run->ctx, voxen_context_limit_multiprocessors(run->ctx, INT32_MAX));
    voxen_context_allow_tf32(run->ctx, run->allows_tf32);
    CLI_TRY(force_routes(run->ctx, request->routes));
    CLI_TRY(bench_load(run, request->folder, request->workload));
    if (voxen_context_backend(run->ctx) == VOXEN_BACKEND_CUDA) {
        run->dtype = request->dtype ? run->dtype : VOXEN_F16;
        run->flop_rate = gpu_flop_rate;
        run->byte_rate = gpu_byte_rate;
    } else {
        CLI_TRY(bench_measure_cpu(run));
    }
    if (request->teraflops > 0)
        run->flop_rate = 1e12 * request->teraflops;
    if (request->terabytes > 0)
        run->byte_rate = 1e12 * request->terabytes;
    fprintf(stderr, "Type: %s. Floors: %.3g TFLOP/s and %.3g TB/s\n", precision_name(run),
            run->flop_rate / 1e12, run->byte_rate / 1e12);

    bool found = false;
    for (int i = 0; i < run->workload_count; i++) {
        const workload *load = &run->workloads[i];
        fprintf(stderr, "Workload %s: %" PRId64 " voxels\n", load->name, load->voxels.rows);
        found |= is_chosen(request->workload, load->name);
    }
    return found ? CLI_OK : cli_misuse("there is no workload '%s'", request->workload);
}

static cli_status run_parts(bench *run, const bench_request *request)
{
    CLI_TRY(set_up(run, request));
    run->results = request->json ? json_array() : NULL;
    if (request->json && !run->results)
        return cli_no_memory();
    if (!request->json)
        printf("%-30s %-10s %8s %12s %12s %7s %9s\n", "Measure", "Workload", "Channels", "Time, us",
               "Floor, us", "Ratio", "Peak, MiB");
    for (int part = 0; part < COUNT_OF(parts); part++)
        for (int i = 0; i < run->workload_count; i++)
            if (is_chosen(request->part, parts[part].name) &&
                (request->part || !parts[part].only_by_name) &&
                is_chosen(request->workload, run->workloads[i].name))
                CLI_TRY(parts[part].run(run, &run->workloads[i]));
    if (is_chosen(request->part, "stream"))
        CLI_TRY(bench_stream(run));
    if (request->part && is_chosen(request->part, "frames"))
        CLI_TRY(bench_frames(run, request->model));
    if (!request->json)
        return CLI_OK;
    return cli_print_json(json_pack("{ss ss sf sf sO}", "device",
                                    voxen_context_description(run->ctx), "dtype",
                                    precision_name(run), "tflops", run->flop_rate / 1e12, "tbps",
                                    run->byte_rate / 1e12, "results", run->results));
}

cli_status command_bench(int argc, char **argv)
{
    bench_request request = {0};
    bench run = {0};
    CLI_TRY(parse(&request, &run, argc, argv));
    cli_status status = run_parts(&run, &request);
    json_decref(run.results);
    bench_unload(&run);
    voxen_context_destroy(run.host);
    voxen_context_destroy(run.ctx);
    return status;
}
