/* voxen segment */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "commands.h"
#include "picture/figure.h"
#include "pipeline/predict.h"

typedef struct segment_request {
    const char *model_path, *input, *output, *picture;
    cli_device device;
    bool json;
} segment_request;

typedef struct segment_state {
    voxen_context *ctx;
    voxen_model *model;
    voxen_cloud *cloud;
    int32_t *classes;
    sample truth;
} segment_state;

static cli_status parse(segment_request *request, int argc, char **argv)
{
    const cli_option options[] = {
        {"MODEL", NULL, "a model from 'voxen train'", .text = &request->model_path},
        {"INPUT", NULL, "a KITTI scan (.bin) or a PLY file", .text = &request->input},
        {"--out", "FILE", "the labelled cloud (.ply), or only its labels (.label)",
         .required = true, .text = &request->output},
        {"--png", "FILE", "a picture, with the true labels if INPUT has them",
         .text = &request->picture},
    };
    cli_syntax syntax = {"Labels every point of a cloud, in the order of the input.", options,
                         COUNT_OF(options), &request->json, &request->device};
    CLI_TRY(cli_parse(&syntax, argc, argv));
    if (!voxen_cloud_can_write(request->output))
        return cli_misuse("--out must end in .ply or .label, unlike '%s'", request->output);
    if (request->picture && strcmp(request->picture, request->output) == 0)
        return cli_misuse("--out and --png name the same file");
    return CLI_OK;
}

static cli_status check_output(const segment_request *request, const char *path)
{
    CLI_TRY(cli_check_output(path, request->input));
    return cli_check_output(path, request->model_path);
}

/* A read of its own keeps a label file out of the written cloud, which --png must not change. */
static cli_status read_truth(segment_state *state, const char *path)
{
    voxen_cloud_options options = {.struct_size = sizeof options, .label_file = true};
    voxen_error error;
    if (voxen_cloud_read(&state->truth.cloud, path, &options, &error) != VOXEN_OK)
        return cli_fail("%s", error.message);
    if (voxen_cloud_points(state->truth.cloud) != voxen_cloud_points(state->cloud))
        return cli_fail("%s: the file changed while it was being read", path);
    if (voxen_cloud_find_field(state->truth.cloud, LABEL_FIELD) &&
        !sample_classify(&state->truth, voxen_model_get_info(state->model), &error)) {
        fprintf(stderr, "The picture leaves out the labels of %s: %s\n", path, error.message);
        sample_free(&state->truth);
    }
    return CLI_OK;
}

static cli_status report(const segment_state *state, const segment_request *request)
{
    int64_t points = voxen_cloud_points(state->cloud);
    if (request->json)
        return cli_print_json(json_pack("{sI}", "points", (json_int_t)points));
    printf("Labelled %" PRId64 " points: %s\n", points, request->output);
    return CLI_OK;
}

static cli_status segment(segment_state *state, const segment_request *request)
{
    CLI_TRY(check_output(request, request->output));
    if (request->picture)
        CLI_TRY(check_output(request, request->picture));
    voxen_error error;
    if (voxen_cloud_read(&state->cloud, request->input, NULL, &error) != VOXEN_OK)
        return cli_fail("%s", error.message);
    CLI_TRY(cli_open_device(&state->ctx, &request->device));
    CLI_TRY(predict_open_model(state->ctx, &state->model, request->model_path));
    if (request->picture)
        CLI_TRY(read_truth(state, request->input));

    const voxen_model_info *info = voxen_model_get_info(state->model);
    CLI_TRY(
        predict_classes(state->ctx, state->model, &state->classes, state->cloud, request->input));
    CLI_TRY(predict_write(request->output, state->cloud, state->classes, info));
    if (request->picture) {
        figure content = {state->cloud, info, state->classes, state->truth.classes, "Truth"};
        CLI_TRY(figure_write(request->picture, &content));
    }
    return report(state, request);
}

cli_status command_segment(int argc, char **argv)
{
    segment_request request = {0};
    CLI_TRY(parse(&request, argc, argv));
    segment_state state = {0};
    cli_status status = segment(&state, &request);
    sample_free(&state.truth);
    free(state.classes);
    voxen_cloud_destroy(state.cloud);
    voxen_model_destroy(state.model);
    voxen_context_destroy(state.ctx);
    return status;
}
