/* Labels points that come as a LiDAR's driver gives them, in the form of ROS's PointCloud2.
 *
 *   cc sensor.c $(pkg-config --cflags --libs voxen-io) -o sensor
 *   ./sensor model.safetensors scan.bin
 *
 * The scan, with x, y, z and an intensity in floats, stands in for the driver.
 */
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <voxen/io.h>
#include <voxen/runner.h>

enum { MAX_POINTS = 150000 };

typedef struct point {
    float x, y, z, intensity;
    uint16_t ring; /* Fields that the model does not name are passed over. */
} point;

/* From a message, each type is its `datatype` less one. */
static const voxen_frame_field fields[] = {
    {"x", offsetof(point, x), VOXEN_FIELD_F32},
    {"y", offsetof(point, y), VOXEN_FIELD_F32},
    {"z", offsetof(point, z), VOXEN_FIELD_F32},
    {"intensity", offsetof(point, intensity), VOXEN_FIELD_F32},
    {"ring", offsetof(point, ring), VOXEN_FIELD_U16},
};

static void check(bool holds, const char *message)
{
    if (!holds) {
        fprintf(stderr, "%s\n", message);
        exit(EXIT_FAILURE);
    }
}

static int64_t receive(point *points, const char *path)
{
    FILE *file = fopen(path, "rb");
    check(file, "cannot open the scan");
    int64_t count = 0;
    while (count < MAX_POINTS && fread(&points[count], offsetof(point, ring), 1, file) == 1)
        count++;
    check(fgetc(file) == EOF, "the scan has too many points");
    fclose(file);
    return count;
}

int main(int argc, char **argv)
{
    check(argc >= 3, "usage: sensor MODEL SCAN...");
    voxen_error error;
    voxen_context *ctx;
    voxen_model *model;
    voxen_runner *runner;
    const voxen_context_options anywhere = {sizeof anywhere, .backend = VOXEN_BACKEND_AUTO};
    check(voxen_context_create(&ctx, &anywhere, &error) == VOXEN_OK, error.message);
    check(voxen_model_read(ctx, &model, argv[1], &error) == VOXEN_OK, error.message);
    const voxen_model_info *info = voxen_model_get_info(model);
    check(info->class_count, "export the model with its classes");
    const voxen_runner_options options = {sizeof options, .max_points = MAX_POINTS,
                                          .preprocessing = voxen_model_get_preprocessing(model)};
    voxen_status status = voxen_runner_create(ctx, &runner, voxen_model_get_net(model), &options);
    check(status == VOXEN_OK, voxen_context_error(ctx));

    static point points[MAX_POINTS];
    static int32_t classes[MAX_POINTS];
    static float confidences[MAX_POINTS];
    for (int scan = 2; scan < argc; scan++) {
        const int64_t count = receive(points, argv[scan]);
        const voxen_frame frame = {sizeof frame,
                                   points,
                                   .points = count,
                                   .point_step = sizeof *points,
                                   .field_count = sizeof fields / sizeof *fields,
                                   .fields = fields};
        const voxen_matrix class_column = voxen_host_matrix(classes, count, 1, VOXEN_I32);
        const voxen_matrix confidence_column = voxen_host_matrix(confidences, count, 1, VOXEN_F32);
        status = voxen_runner_label(ctx, runner, &class_column, &confidence_column, NULL, &frame);
        check(status == VOXEN_OK, voxen_context_error(ctx));
        for (int64_t i = 0; i < count; i++)
            printf("%s %.3f\n", classes[i] < 0 ? "skipped" : info->classes[classes[i]].name,
                   confidences[i]);
    }
    voxen_runner_destroy(runner);
    voxen_model_destroy(model);
    voxen_context_destroy(ctx);
    return EXIT_SUCCESS;
}
