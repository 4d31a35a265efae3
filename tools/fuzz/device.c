#include "device.h"

#include <stdlib.h>

#include "command/driver.h"

enum { GUARD_ELEMENTS = 32, POISON_ELEMENTS = 1 << 20 };

static voxen_matrix elements_at(const fuzz_device *device, void *data, int64_t first, int64_t count)
{
    return voxen_device_matrix(device->source, (uint16_t *)data + first, 1, count, VOXEN_F16);
}

static int64_t guarded_elements(size_t bytes)
{
    return (int64_t)(bytes + 1) / 2 + GUARD_ELEMENTS + GUARD_ELEMENTS;
}

static void *allocate(void *user, size_t bytes, void *stream)
{
    fuzz_device *device = user;
    voxen_matrix block;
    if (device->countdown > 0 && --device->countdown == 0) {
        device->refusals++;
        return NULL;
    }
    voxen_context_set_stream(device->source, stream);
    if (voxen_matrix_allocate(device->source, &block, 1, guarded_elements(bytes), VOXEN_F16) !=
        VOXEN_OK)
        return NULL;
    for (int64_t first = 0; first < block.cols; first += POISON_ELEMENTS) {
        int64_t count = block.cols - first < POISON_ELEMENTS ? block.cols - first : POISON_ELEMENTS;
        voxen_matrix to = elements_at(device, block.data, first, count);
        voxen_matrix from = elements_at(device, device->poison.data, 0, count);
        voxen_matrix_copy(device->source, &to, &from);
    }
    device->blocks++;
    return (uint16_t *)block.data + GUARD_ELEMENTS;
}

static void release(void *user, void *data, size_t bytes, void *stream)
{
    fuzz_device *device = user;
    voxen_matrix block = elements_at(device, data, -GUARD_ELEMENTS, guarded_elements(bytes));
    uint16_t seen[2 * GUARD_ELEMENTS] = {0};
    voxen_matrix host = voxen_host_matrix(seen, 2, GUARD_ELEMENTS, VOXEN_F16);
    voxen_matrix guards = {block.data, 2,           GUARD_ELEMENTS, block.cols - GUARD_ELEMENTS,
                           VOXEN_F16,  block.device};
    voxen_context_set_stream(device->source, stream);
    voxen_matrix_copy(device->source, &host, &guards);
    for (int i = 0; i < COUNT_OF(seen); i++)
        device->bad_guards += seen[i] != POISON;
    voxen_matrix_free(device->source, &block);
    device->blocks--;
}

static cli_status create_poison(fuzz_device *device)
{
    uint16_t *image = cli_array(POISON_ELEMENTS, sizeof *image);
    if (!image)
        return cli_no_memory();
    for (int i = 0; i < POISON_ELEMENTS; i++)
        image[i] = POISON;
    voxen_matrix host = voxen_host_matrix(image, 1, POISON_ELEMENTS, VOXEN_F16);
    voxen_context *source = device->source;
    voxen_status status = voxen_matrix_allocate(source, &device->poison, 1, host.cols, VOXEN_F16);
    if (status == VOXEN_OK)
        status = voxen_matrix_copy(source, &device->poison, &host);
    if (status == VOXEN_OK)
        status = voxen_context_synchronize(source);
    free(image);
    return cli_check(source, status);
}

/* They last until the process ends. */
static cli_status create_streams(fuzz_device *device, int index, int first)
{
    bool created = driver_select(index);
    for (int i = first; created && i < DEVICE_STREAMS; i++)
        created = (device->streams[i] = driver_create_stream()) != NULL;
    return created ? CLI_OK : cli_fail("cannot create a CUDA stream");
}

cli_status fuzz_device_open(fuzz_device *device, const cli_device *choice, bool default_stream)
{
    *device = (fuzz_device){0};
    voxen_context_options options = {sizeof options, choice->backend, choice->index,
                                     .threads = choice->threads};
    voxen_error error;
    if (voxen_context_create(&device->source, &options, &error) != VOXEN_OK)
        return cli_fail("%s", error.message);
    options.backend = voxen_context_backend(device->source);
    options.allocator = (voxen_allocator){allocate, release, device};
    CLI_TRY(create_poison(device));
    if (voxen_context_create(&device->ctx, &options, &error) != VOXEN_OK)
        return cli_fail("%s", error.message);
    for (int route = 0; route < VOXEN_ROUTE_COUNT; route++)
        device->usable[route] = voxen_context_force_route(device->ctx, route) == VOXEN_OK;
    return options.backend == VOXEN_BACKEND_CUDA
               ? create_streams(device, choice->index, default_stream)
               : CLI_OK;
}

void fuzz_device_close(fuzz_device *device)
{
    voxen_context_destroy(device->ctx);
    voxen_matrix_free(device->source, &device->poison);
    voxen_context_destroy(device->source);
}
