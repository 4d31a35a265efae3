/* voxen info */
#include <inttypes.h>
#include <string.h>

#include "command/info/info.h"
#include "commands.h"
#include "data/listing.h"

static cli_status describe_one(const char *path, const reading *how, bool json)
{
    cloud_facts facts = {0};
    cli_status status = cloud_facts_read(&facts, path, how);
    if (status == CLI_OK && json)
        status = cli_print_json(cloud_facts_to_json(&facts));
    else if (status == CLI_OK)
        cloud_facts_print(&facts);
    cloud_facts_free(&facts);
    return status;
}

static void print_row(const cloud_facts *facts, const char *path)
{
    const char *units = json_string_value(json_object_get(facts->described, "units"));
    char density[sizeof "-1.23e+100"] = "-";
    if (cloud_facts_density(facts) > 0)
        snprintf(density, sizeof density, "%.3g", cloud_facts_density(facts));
    cli_print(stdout, "%12" PRId64 " %8s %8s  %s\n", facts->points, units ? units : "-", density,
              path);
}

/* A bad file does not stop the others. */
static cli_status describe_all(const listing *files, const reading *how, bool json)
{
    cloud_facts all = {0};
    json_t *reports = json ? json_array() : NULL;
    if (!json)
        printf("%12s %8s %8s  %s\n", "Points", "Units", "Density", "File");
    for (int64_t i = 0; i < files->count; i++) {
        json_t *report = listing_start_report(reports, files->paths[i]);
        cloud_facts one = {0};
        const bool is_read = cloud_facts_read(&one, files->paths[i], how) == CLI_OK;
        if (is_read)
            cloud_facts_add(&all, &one);
        if (is_read && json)
            json_object_update_new(report, cloud_facts_to_json(&one));
        else if (is_read)
            print_row(&one, files->paths[i]);
        listing_end_report(report, is_read ? "read" : "failed");
        cloud_facts_free(&one);
    }
    const int64_t failures = files->count - all.clouds;
    cli_status status = CLI_OK;
    if (json) {
        json_t *result = cloud_facts_to_json(&all);
        json_object_update_new(result, json_pack("{sI sI}", "files", (json_int_t)files->count,
                                                 "failed", (json_int_t)failures));
        status = cli_print_json(listing_add_reports(result, reports, files));
    } else if (all.clouds) {
        printf("\nfiles   %" PRId64 "\n", all.clouds);
        cloud_facts_print(&all);
    }
    json_decref(reports);
    cloud_facts_free(&all);
    return failures ? cli_fail("%" PRId64 " of %" PRId64 " files failed", failures, files->count)
                    : status;
}

cli_status command_info(int argc, char **argv)
{
    cli_list paths = {0};
    reading how = {0};
    bool json;
    const cli_option options[] = {
        {"PATH", NULL, "clouds or folders of them, or one model", .required = true,
         .paths = &paths},
        READING_OPTIONS(&how),
    };
    cli_syntax syntax = {
        "Shows how a cloud is understood: its format, fields, labels, units and density,\n"
        "and the bounds and mean of its finite points. The formats are PLY, PCD, LAS, LAZ,\n"
        "NPY, KITTI (.bin), nuScenes (.pcd.bin) and text (.xyz, .csv, .tsv, .txt, .asc,\n"
        ".pts). For a model, it shows the classes and what a cloud must be like.",
        options, COUNT_OF(options), &json, NULL};
    CLI_TRY(cli_parse(&syntax, argc, argv));
    CLI_TRY(reading_settle(&how));
    if (paths.count == 1 && info_is_model(paths.items[0]))
        return info_describe_model(paths.items[0], json);

    listing files = {0};
    cli_status status = listing_find_all(&files, &paths);
    if (status == CLI_OK)
        status = paths.count == 1 && strcmp(files.paths[0], paths.items[0]) == 0
                     ? describe_one(files.paths[0], &how, json)
                     : describe_all(&files, &how, json);
    listing_free(&files);
    return status;
}
