#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "random.h"
#include "training/survey.h"

enum { SAMPLED_POINTS = 100000, FIRST_DECADE = -4, DECADES = 7 };
static const double round_sizes[] = {1, 1.5, 2, 2.5, 3, 4, 5, 6, 8};
static const double wanted_points = 1.5;

static double size_at(int rung)
{
    const int steps = COUNT_OF(round_sizes);
    const int decade = FIRST_DECADE + rung / steps;
    return decade < 0 ? round_sizes[rung % steps] / pow(10, -decade)
                      : round_sizes[rung % steps] * pow(10, decade);
}

static int ascending(const void *a, const void *b)
{
    return (*(const uint64_t *)a > *(const uint64_t *)b) -
           (*(const uint64_t *)a < *(const uint64_t *)b);
}

/* A large cloud is sampled by voxel, which unlike sampling by point leaves the ratio as it is. */
static double points_per_voxel(const sample *item, double size, uint64_t *hashes)
{
    const double *positions = voxen_cloud_positions(item->cloud);
    const int64_t points = voxen_cloud_points(item->cloud);
    const uint64_t limit = UINT64_MAX / (uint64_t)(points / SAMPLED_POINTS + 1);
    size_t count = 0, voxels = 0;
    for (int64_t i = 0; i < points; i++) {
        uint64_t hash = 0, bits;
        double sum = 0;
        for (int axis = 0; axis < AXES; axis++) {
            const double voxel = floor(positions[i * AXES + axis] / size);
            memcpy(&bits, &voxel, sizeof bits);
            hash = random_scramble(hash + bits + 1);
            sum += voxel;
        }
        if (isfinite(sum) && item->verdicts[i] == VOXEN_POINT_USED && hash <= limit)
            hashes[count++] = hash;
    }
    qsort(hashes, count, sizeof *hashes, ascending);
    for (size_t i = 0; i < count; i++)
        voxels += i == 0 || hashes[i] != hashes[i - 1];
    return voxels ? (double)count / (double)voxels : INFINITY;
}

double density_voxel_size(const sample *item)
{
    uint64_t *hashes = cli_array(voxen_cloud_points(item->cloud), sizeof *hashes);
    if (!hashes)
        return 0;
    const double duplicates = points_per_voxel(item, size_at(0), hashes);
    int low = 0, high = DECADES * COUNT_OF(round_sizes);
    while (low < high) {
        const int middle = (low + high) / 2;
        if (points_per_voxel(item, size_at(middle), hashes) >= wanted_points * duplicates)
            high = middle;
        else
            low = middle + 1;
    }
    free(hashes);
    return size_at(low);
}
