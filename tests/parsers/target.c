/* A libFuzzer target for the files whose names end in ENDING. */
#include "voxen/io.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void require(bool holds, const char *complaint)
{
    if (holds)
        return;
    fprintf(stderr, "%s\n", complaint);
    abort();
}

static void save(const char *path, const uint8_t *data, size_t size)
{
    FILE *file = fopen(path, "wb");
    require(file && fwrite(data, 1, size, file) == size && fclose(file) == 0, "cannot save");
}

static void load_model(const char *path)
{
    static voxen_context *ctx;
    const voxen_context_options options = {sizeof options, .threads = 1};
    if (!ctx)
        require(voxen_context_create(&ctx, &options, NULL) == VOXEN_OK, "no context");
    voxen_model *model;
    voxen_error error;
    if (voxen_model_read(ctx, &model, path, &error) == VOXEN_OK)
        voxen_model_destroy(model);
}

/* Most edits change the length of a model's header, and would get no further than that. */
static void repair_header_length(const char *path, const uint8_t *data, size_t size)
{
    const uint8_t *end = memmem(data, size, "]}}", 3);
    if (!end || end < data + sizeof(uint64_t))
        return;
    for (end += 3; end < data + size && *end == ' ';)
        end++;
    const uint64_t length = (uint64_t)(end - data) - sizeof length;
    FILE *file = fopen(path, "r+b");
    require(file && fwrite(&length, sizeof length, 1, file) == 1 && fclose(file) == 0,
            "cannot repair");
}

/* A new field can change what the lines of a text are taken for, so text gets none. */
static void write_back(voxen_cloud *cloud, const char *path, bool is_text)
{
    voxen_error error;
    if (!is_text && voxen_cloud_add_field(cloud, NULL, "added", VOXEN_FIELD_U8, &error) != VOXEN_OK)
        return;
    if (voxen_cloud_write(cloud, path, &error) != VOXEN_OK)
        return;
    voxen_cloud *copy;
    if (voxen_cloud_read(&copy, path, NULL, &error) != VOXEN_OK) {
        require(strstr(error.message, "transposed"), error.message);
        return;
    }
    require(voxen_cloud_points(copy) == voxen_cloud_points(cloud), "the count changed");
    require(memcmp(voxen_cloud_positions(copy), voxen_cloud_positions(cloud),
                   (size_t)voxen_cloud_points(cloud) * 3 * sizeof(double)) == 0,
            "a position changed");
    voxen_cloud_destroy(copy);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *path = "input" ENDING;
    save(path, data, size);
    if (strcmp(ENDING, ".safetensors") == 0) {
        load_model(path);
        repair_header_length(path, data, size);
        load_model(path);
        return 0;
    }
    if (strcmp(ENDING, ".bin") == 0)
        save("input.label", data, size / 4 + (size && data[0] == 1));

    const voxen_cloud_options options = {sizeof options, .label_file = true, .keep_file = true};
    voxen_cloud *cloud;
    voxen_error error;
    if (voxen_cloud_read(&cloud, path, &options, &error) != VOXEN_OK)
        return 0;
    const bool is_text = strcmp(ENDING, ".csv") == 0 || strcmp(ENDING, ".pts") == 0;
    write_back(cloud, "output" ENDING, is_text);
    if (is_text && voxen_cloud_add_field(cloud, NULL, "added", VOXEN_FIELD_F32, &error) == VOXEN_OK)
        voxen_cloud_write(cloud, "output" ENDING, &error);
    voxen_cloud_destroy(cloud);
    return 0;
}
