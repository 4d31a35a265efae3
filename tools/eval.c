/* voxen eval */
#include "commands.h"
#include "pipeline/scores.h"

cli_status command_eval(int argc, char **argv)
{
    const char *model_path = NULL, *path = NULL;
    cli_device device;
    bool json;
    const cli_option options[] = {
        {"MODEL", NULL, "a model from 'voxen train'", .text = &model_path},
        {"PATH", NULL, "a labelled cloud, or a folder of them at any depth", .text = &path},
    };
    cli_syntax syntax = {
        "Prints a model's IoU per class, its accuracy, and its mean IoU over the classes\n"
        "that occur in the labels. All clouds are pooled.",
        options, COUNT_OF(options), &json, &device};
    CLI_TRY(cli_parse(&syntax, argc, argv));

    voxen_context *ctx;
    CLI_TRY(cli_open_device(&ctx, &device));
    voxen_model *model;
    cli_status status = predict_open_model(ctx, &model, model_path);
    dataset set = {.model = voxen_model_get_info(model)};
    if (status == CLI_OK)
        status = dataset_find(&set, path);
    if (status == CLI_OK)
        status = report_scores(ctx, model, &set, json, NULL);
    dataset_free(&set);
    voxen_model_destroy(model);
    voxen_context_destroy(ctx);
    return status;
}
