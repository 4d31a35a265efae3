/* voxen eval */
#include "commands.h"
#include "pipeline/scores.h"

cli_status command_eval(int argc, char **argv)
{
    const char *model_path = NULL, *path = NULL;
    cli_device device;
    bool json;
    dataset set = {0};
    predictor predict = {0};
    const cli_option options[] = {
        {"MODEL", NULL, "a model from 'voxen train'", .text = &model_path},
        {"PATH", NULL, "a labelled cloud, or a folder of them at any depth", .text = &path},
        READING_OPTIONS(&set.how),
        TILING_OPTIONS(&predict),
    };
    cli_syntax syntax = {
        "Prints a model's IoU per class, its accuracy, and its mean IoU over the classes\n"
        "that occur in the labels. All clouds are pooled.",
        options, COUNT_OF(options), &json, &device};
    CLI_TRY(cli_parse(&syntax, argc, argv));

    CLI_TRY(cli_open_device(&predict.ctx, &device));
    voxen_model *model;
    cli_status status = predict_open_model(&predict, &model, model_path);
    set.model = predict.info;
    if (status == CLI_OK)
        status = listing_find(&set.files, path);
    if (status == CLI_OK)
        status = report_scores(&predict, &set, json, NULL);
    dataset_free(&set);
    voxen_model_destroy(model);
    voxen_context_destroy(predict.ctx);
    return status;
}
