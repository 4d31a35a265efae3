/* load_both LIBRARY LIBRARY
 * Loads libvoxen and the library of src/cuda/coords/other_cub.cu in this order, lets their symbols
 * meet, and has each of them sort. */
#include <dlfcn.h>
#include <stdio.h>

#include "voxen/voxen.h"

/* So many that Thrust sorts them. */
enum { POINTS = 600000, VOXELS = 1000 };

#define CALL(name, ...) ((__typeof__(name) *)dlsym(RTLD_DEFAULT, #name))(__VA_ARGS__)

static bool upload(voxen_context *ctx, voxen_matrix *copy, const voxen_matrix *host)
{
    return CALL(voxen_matrix_allocate, ctx, copy, host->rows, 1, VOXEN_I32) == VOXEN_OK &&
           CALL(voxen_matrix_copy, ctx, copy, host) == VOXEN_OK;
}

/* Listing the entries of each voxel is a stable sort. */
static bool voxen_sorts(void)
{
    static int32_t values[POINTS];
    for (int i = 0; i < POINTS; i++)
        values[i] = i % VOXELS;
    const voxen_context_options options = {sizeof options, .backend = VOXEN_BACKEND_CUDA};
    const voxen_matrix host = voxen_host_matrix(values, POINTS, 1, VOXEN_I32);
    voxen_context *ctx;
    voxen_point_map *links;
    voxen_matrix entries, members;
    if (CALL(voxen_context_create, &ctx, &options, NULL) != VOXEN_OK ||
        !upload(ctx, &entries, &host) ||
        CALL(voxen_point_map_from_entries, ctx, &links, VOXELS, VOXELS, &entries, &entries, NULL) !=
            VOXEN_OK ||
        CALL(voxen_point_map_members, ctx, links, NULL, &members) != VOXEN_OK ||
        CALL(voxen_matrix_copy, ctx, &host, &members) != VOXEN_OK)
        return false;
    const int per_voxel = POINTS / VOXELS;
    bool sorted = true;
    for (int i = 0; i < POINTS; i++)
        sorted &= values[i] == i % per_voxel * VOXELS + i / per_voxel;
    return sorted;
}

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++) {
        if (!dlopen(argv[i], RTLD_NOW | RTLD_GLOBAL)) {
            fprintf(stderr, "%s\n", dlerror());
            return 1;
        }
    }
    bool (*other_sorts)(void) = dlsym(RTLD_DEFAULT, "other_library_sorts");
    return !(argc == 3 && other_sorts() && voxen_sorts() && other_sorts());
}
