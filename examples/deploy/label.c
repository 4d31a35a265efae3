/* Runs a model on one scan after another, and prints the class of each point.
 *
 *   cc label.c $(pkg-config --cflags --libs voxen-io) -o label
 *   ./label model.safetensors scan.bin...
 */
#include <stdio.h>
#include <stdlib.h>
#include <voxen/io.h>
#include <voxen/runner.h>

enum { MAX_POINTS = 150000, COLUMNS = 4 };

static void check(voxen_status status, const char *message)
{
    if (status != VOXEN_OK) {
        fprintf(stderr, "%s\n", message);
        exit(EXIT_FAILURE);
    }
}

int main(int argc, char **argv)
{
    check(argc < 3 ? VOXEN_ERR_ARGUMENT : VOXEN_OK, "usage: label MODEL SCAN...");
    voxen_error error;
    voxen_context *ctx;
    voxen_model *model;
    const voxen_context_options anywhere = {sizeof anywhere, .backend = VOXEN_BACKEND_AUTO};
    check(voxen_context_create(&ctx, &anywhere, &error), error.message);
    check(voxen_model_read(ctx, &model, argv[1], &error), error.message);
    const voxen_model_info *info = voxen_model_get_info(model);
    const int32_t channels = info->feature_count, classes = info->class_count;
    check(classes ? VOXEN_OK : VOXEN_ERR_ARGUMENT, "export the model with its classes");

    /* The memory for every frame is taken here. */
    voxen_runner *runner;
    const voxen_runner_options limits = {sizeof limits, .max_points = MAX_POINTS,
                                         .max_rows = 2 * (int64_t)MAX_POINTS};
    if (voxen_runner_create(ctx, &runner, voxen_model_get_net(model), &limits) != VOXEN_OK)
        check(VOXEN_ERR_ARGUMENT, voxen_context_error(ctx));
    static int32_t cells[MAX_POINTS][COLUMNS];
    float *values = calloc(MAX_POINTS, (size_t)(channels + classes) * sizeof(float));
    check(values ? VOXEN_OK : VOXEN_ERR_MEMORY, "out of memory");

    for (int frame = 2; frame < argc; frame++) {
        voxen_cloud *cloud;
        check(voxen_cloud_read(&cloud, argv[frame], NULL, &error), error.message);
        const int64_t points = voxen_cloud_points(cloud);
        check(points <= MAX_POINTS ? VOXEN_OK : VOXEN_ERR_RANGE, "the scan has too many points");
        float *row = values + points * channels;
        const voxen_matrix coordinates = voxen_host_matrix(cells, points, COLUMNS, VOXEN_I32);
        const voxen_matrix features = voxen_host_matrix(values, points, channels, VOXEN_F32);
        const voxen_matrix scores = voxen_host_matrix(row, points, classes, VOXEN_F32);
        check(voxen_cloud_preprocess(cloud, &coordinates, &features, info, 0, &error),
              error.message);
        if (voxen_runner_run(ctx, runner, &scores, &coordinates, &features) != VOXEN_OK)
            check(VOXEN_ERR_ARGUMENT, voxen_context_error(ctx));
        for (int64_t point = 0; point < points; point++, row += classes) {
            int32_t best = 0;
            for (int32_t other = 1; other < classes; other++)
                best = row[other] > row[best] ? other : best;
            puts(info->classes[best].name);
        }
        voxen_cloud_destroy(cloud);
    }
    free(values);
    voxen_runner_destroy(runner);
    voxen_model_destroy(model);
    voxen_context_destroy(ctx);
    return EXIT_SUCCESS;
}
