/* voxen doctor */
#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "command/doctor/doctor.h"
#include "commands.h"
#include "voxen/testing.h"

enum { TEXT_SIZE = 2048, CUDA_NO_DEVICE = 100, CUDA_STUB_LIBRARY = 34 };

void doctor_report(checkup *visit, verdict kind, const char *topic, const char *format, ...)
{
    static const char *const names[] = {"ok", "note", "problem"};
    char text[TEXT_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    visit->problems += kind == VERDICT_PROBLEM;
    if (visit->findings)
        json_array_append_new(visit->findings, json_pack("{ss ss ss}", "status", names[kind],
                                                         "topic", topic, "text", text));
    else
        printf("%-8s %-9s %s\n", names[kind], topic, text);
    fflush(stdout);
}

/* Returns how many GPUs to try. A driver that will not start counts as one, to get its message. */
static int examine_driver(checkup *visit)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    int (*get_version)(int *) = driver ? dlsym(driver, "cuDriverGetVersion") : NULL;
    int (*start)(unsigned) = driver ? dlsym(driver, "cuInit") : NULL;
    int (*get_count)(int *) = driver ? dlsym(driver, "cuDeviceGetCount") : NULL;
    int version = 0, count = 0;
    if (!get_version || !start || !get_count || get_version(&version) == CUDA_STUB_LIBRARY) {
        doctor_report(visit, VERDICT_NOTE, "driver",
                      "no NVIDIA driver is installed, so the CPU is used");
        return 0;
    }
    const int error = start(0);
    if (error != 0 && error != CUDA_NO_DEVICE)
        count = 1;
    else if (error == 0)
        get_count(&count);
    doctor_report(visit, count ? VERDICT_OK : VERDICT_NOTE, "driver", "supports CUDA %d.%d%s",
                  version / 1000, version % 1000 / 10,
                  count ? "" : ", and shows no GPU; if there is one, check CUDA_VISIBLE_DEVICES");
    return count;
}

typedef struct library_search {
    const char *file;
    char path[PATH_MAX];
} library_search;

static int match_library(struct dl_phdr_info *library, size_t size, void *argument)
{
    (void)size;
    library_search *search = argument;
    return strstr(library->dlpi_name, search->file) && realpath(library->dlpi_name, search->path);
}

static void examine_library(checkup *visit, voxen_context *ctx, const char *name, const char *file,
                            voxen_route route)
{
    library_search search = {file, "loaded"};
    if (voxen_context_force_route(ctx, route) != VOXEN_OK) {
        const char *message = voxen_context_error(ctx), *call_end = strstr(message, ": ");
        doctor_report(visit, VERDICT_NOTE, name, "%s. Voxen's own kernels take its place",
                      call_end ? call_end + 2 : message);
        return;
    }
    dl_iterate_phdr(match_library, &search);
    doctor_report(visit, VERDICT_OK, name, "%s", search.path);
}

static void examine_device(checkup *visit, cli_device device)
{
    const bool is_gpu = device.backend == VOXEN_BACKEND_CUDA;
    const voxen_context_options options = {sizeof options, device.backend, device.index,
                                           .threads = device.threads};
    char topic[24] = "cpu";
    if (is_gpu)
        snprintf(topic, sizeof topic, "cuda:%d", device.index);
    voxen_context *ctx;
    voxen_error error;
    if (voxen_context_create(&ctx, &options, &error) != VOXEN_OK) {
        doctor_report(visit, VERDICT_PROBLEM, topic, "%s", error.message);
        return;
    }
    doctor_report(visit, VERDICT_OK, topic, "%s", voxen_context_description(ctx));
    if (is_gpu) {
        examine_library(visit, ctx, "cuBLAS", "libcublas.so", VOXEN_ROUTE_GATHER_CUBLAS);
        examine_library(visit, ctx, "cuSPARSE", "libcusparse.so", VOXEN_ROUTE_SEGMENT_CUSPARSE);
    }
    voxen_context_destroy(ctx);
    doctor_self_test(visit, topic, &device);
}

cli_status command_doctor(int argc, char **argv)
{
    cli_device device;
    bool json;
    const cli_syntax syntax = {
        "Checks this machine and build: the driver, each device and its libraries, and\n"
        "every operator and kernel route against the reference. The exit status is 1 if\n"
        "there is a problem. Having no GPU is not one.",
        NULL, 0, &json, &device};
    CLI_TRY(cli_parse(&syntax, argc, argv));
    checkup visit = {.findings = json ? json_array() : NULL};
    if (json && !visit.findings)
        return cli_no_memory();

    doctor_report(&visit, VERDICT_OK, "build", "Voxen %s, %s", voxen_version(),
                  voxen_build_description());
    const int gpus = device.backend == VOXEN_BACKEND_CPU ? 0 : examine_driver(&visit);
    if (device.backend == VOXEN_BACKEND_AUTO) {
        examine_device(&visit, (cli_device){VOXEN_BACKEND_CPU, .threads = device.threads});
        for (int index = 0; index < gpus; index++)
            examine_device(&visit, (cli_device){VOXEN_BACKEND_CUDA, .index = index});
    } else {
        examine_device(&visit, device);
    }
    if (json)
        CLI_TRY(cli_print_json(
            json_pack("{si so}", "problems", visit.problems, "findings", visit.findings)));
    else if (visit.problems == 0)
        puts("No problems found.");
    return visit.problems == 0
               ? CLI_OK
               : cli_fail("%d problem%s found", visit.problems, visit.problems == 1 ? "" : "s");
}
