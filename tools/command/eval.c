/* voxen eval */
#include "commands.h"
#include "data/scores.h"

cli_status command_eval(int argc, char **argv)
{
    const char *model_path = NULL;
    cli_list paths = {0};
    cli_device device;
    bool json;
    dataset set = {0};
    predictor predict = {0};
    const cli_option options[] = {
        {"MODEL", NULL, "a model from 'voxen train'", .text = &model_path},
        {"PATH", NULL, "labelled clouds, or folders of them at any depth", .required = true,
         .paths = &paths},
        READING_OPTIONS(&set.how),
        RESCALE_OPTION(&set.how),
        TILING_OPTIONS(&predict),
    };
    cli_syntax syntax = {
        "Prints a model's IoU, precision and recall per class, a confusion matrix, its\n"
        "accuracy, and its mean IoU over the classes that occur in the labels. All clouds\n"
        "are pooled; --json also gives the scores of each.",
        options, COUNT_OF(options), &json, &device};
    CLI_TRY(cli_parse(&syntax, argc, argv));
    CLI_TRY(reading_settle(&set.how));

    CLI_TRY(cli_open_device(&predict.ctx, &device));
    voxen_model *model;
    cli_status status = predict_open_model(&predict, &model, model_path);
    set.model = predict.info;
    if (status == CLI_OK)
        status = reading_aim(&set.how, predict.info);
    if (status == CLI_OK)
        status = listing_find_all(&set.files, &paths);
    if (status == CLI_OK)
        status = report_scores(&predict, &set, json, NULL);
    dataset_free(&set);
    voxen_model_destroy(model);
    voxen_context_destroy(predict.ctx);
    return status;
}
