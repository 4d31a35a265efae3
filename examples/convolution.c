/* The smallest convolution: each voxel gets the sum of the values in the 3x3x3 cube around it.
 *
 *   cc convolution.c $(pkg-config --cflags --libs voxen)
 */
#include <stdio.h>
#include <stdlib.h>
#include <voxen/voxen.h>

enum { VOXELS = 4, VOLUME = 27 };

static void check(const voxen_context *ctx, voxen_status status)
{
    if (status != VOXEN_OK) {
        fprintf(stderr, "%s\n", voxen_context_error(ctx));
        exit(EXIT_FAILURE);
    }
}

int main(void)
{
    /* A batch index, then x, y and z. Three voxels lie in a row, and one lies apart. */
    const int32_t voxels[VOXELS][4] = {{0, 0, 0, 0}, {0, 1, 0, 0}, {0, 2, 0, 0}, {0, 9, 9, 9}};
    const float values[VOXELS] = {1, 2, 4, 8};
    float ones[VOLUME], sums[VOXELS];
    for (int i = 0; i < VOLUME; i++)
        ones[i] = 1;

    voxen_context *ctx;
    voxen_error error;
    if (voxen_context_create(&ctx, NULL, &error) != VOXEN_OK) { /* On the CPU, by default. */
        fprintf(stderr, "%s\n", error.message);
        return EXIT_FAILURE;
    }

    /* The manager finds each voxel's neighbours once; any number of layers can then use them. */
    voxen_manager *manager;
    voxen_map *map;
    voxen_kernel_map *neighbours;
    const voxen_matrix coordinates = voxen_host_matrix(voxels, VOXELS, 4, VOXEN_I32);
    const voxen_window cube = voxen_window_cube(3, 1);
    check(ctx, voxen_manager_create(ctx, &manager, 3));
    check(ctx, voxen_map_insert(ctx, manager, &map, NULL, &coordinates, NULL));
    check(ctx, voxen_kernel_map_from_window(ctx, &neighbours, map, NULL, &cube));

    const voxen_matrix in = voxen_host_matrix(values, VOXELS, 1, VOXEN_F32);
    const voxen_matrix out = voxen_host_matrix(sums, VOXELS, 1, VOXEN_F32);
    const voxen_matrix kernel = voxen_host_matrix(ones, VOLUME, 1, VOXEN_F32);
    const voxen_weights weights = voxen_weights_from_matrix(&kernel, VOLUME);
    check(ctx, voxen_conv_forward(ctx, neighbours, &out, &in, &weights, NULL));
    for (int i = 0; i < VOXELS; i++)
        printf("voxel %d: %g\n", i, sums[i]);

    voxen_kernel_map_release(neighbours);
    voxen_map_release(map);
    voxen_manager_release(manager);
    voxen_context_destroy(ctx);
    return EXIT_SUCCESS;
}
