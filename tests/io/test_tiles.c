/* Labelling a cloud in tiles. */
#include "io/command.h"
#include "io/las.h"
#include "voxen/testing.h"

#include <stdio.h>
#include <string.h>
#include <sys/resource.h>

enum { MIB = 1 << 20 };

static void destroy_model(void *model)
{
    voxen_model_destroy(model);
}

/* On the CPU, so that only this process uses the GPU: see tests/sanitize-gpu. */
static void train_on_a_town(void)
{
    test_enter_folder();
    las_write_town("town.las", 20000, 1);
    succeed("train --preset aerial --train town.las --val town.las --network small "
            "--steps 40 --batch 1 --crop 64 --learning-rate 0.02 --out m --device cpu");
}

typedef struct tiled {
    int32_t *classes;
    int64_t tiles, done;
} tiled;

static void count_tile(void *user, int64_t points)
{
    tiled *result = user;
    EXPECT(points > result->done, "a tile labelled nothing");
    result->tiles++;
    result->done = points;
}

static tiled label(voxen_context *ctx, voxen_model *model, const voxen_cloud *cloud, size_t bytes)
{
    tiled result = {test_alloc(voxen_cloud_points(cloud), sizeof(int32_t)), 0, 0};
    const voxen_segment_options options = {sizeof options, .memory_bytes = bytes,
                                           .progress = count_tile, .user = &result};
    voxen_error error;
    REQUIRE_IO(error, voxen_cloud_segment(ctx, cloud, result.classes, voxen_model_get_net(model),
                                          voxen_model_get_info(model), &options, &error));
    EXPECT_INT(result.done, voxen_cloud_points(cloud));
    return result;
}

static void expect_agreement(tiled got, tiled want)
{
    int64_t same = 0;
    for (int64_t i = 0; i < want.done; i++)
        same += got.classes[i] == want.classes[i];
    EXPECT(1000 * same >= 995 * want.done, "%d of %d labels agree", (int)same, (int)want.done);
}

FAST_BACKEND_TEST(tiles_agree_with_the_whole_and_keep_their_budget)
{
    train_on_a_town();
    voxen_model *model;
    voxen_error error;
    REQUIRE_IO(error, voxen_model_read(ctx, &model, "m", &error));
    test_defer(destroy_model, model);
    las_write_town("large.las", 200000, 2);
    const voxen_cloud *cloud = read_cloud("large.las");

    const int64_t budget = (int64_t)60 * MIB, before = voxen_context_counters(ctx).bytes;
    voxen_context_reset_counters(ctx);
    const tiled parts = label(ctx, model, cloud, budget);
    const int64_t peak = voxen_context_counters(ctx).peak_bytes - before;
    EXPECT(parts.tiles >= 4 && peak <= budget, "%d tiles took %d MiB", (int)parts.tiles,
           (int)(peak / MIB));
    const tiled whole = label(ctx, model, cloud, (size_t)1 << 40);
    EXPECT_INT(whole.tiles, 1);
    expect_agreement(parts, whole);

    /* Beyond int32 in voxels, and a multiple of every cell size. */
    for (int64_t i = 0; i < whole.done; i++)
        voxen_cloud_positions(cloud)[3 * i] += 0x1p32;
    expect_agreement(label(ctx, model, cloud, (size_t)1 << 40), whole);

    const voxen_segment_options tiny = {sizeof tiny, .memory_bytes = MIB};
    EXPECT_IO(error,
              voxen_cloud_segment(ctx, cloud, whole.classes, voxen_model_get_net(model),
                                  voxen_model_get_info(model), &tiny, &error),
              VOXEN_ERR_MEMORY, "more memory than 1 MiB");
}

/* The processor's time, which other programs disturb less than the clock's. */
static double seconds_to_segment(const voxen_context *ctx, int64_t points, struct rusage *usage)
{
    las_write_town("large.las", points, 3);
    getrusage(RUSAGE_CHILDREN, usage);
    const double before = (double)usage->ru_utime.tv_sec + 1e-6 * (double)usage->ru_utime.tv_usec;
    const test_outcome outcome = succeed(test_format(
        "segment m large.las --out out.las --confidence --json --device %s", device_of(ctx)));
    EXPECT_INT(number_in(outcome, "points"), points);
    getrusage(RUSAGE_CHILDREN, usage);
    const double seconds =
        (double)usage->ru_utime.tv_sec + 1e-6 * (double)usage->ru_utime.tv_usec - before;
    fprintf(stderr, "%d points: %.1f s of processor time, %ld MiB.\n", (int)points, seconds,
            usage->ru_maxrss / 1024);
    return seconds;
}

FAST_BACKEND_TEST(large_twenty_million_points_in_four_gigabytes)
{
    test_require_large();
    train_on_a_town();
    struct rusage usage;
    const double quarter = seconds_to_segment(ctx, 5000000, &usage);
    EXPECT(seconds_to_segment(ctx, 20000000, &usage) < 5 * quarter, "the time is not linear");
    EXPECT(usage.ru_maxrss * 1024 < 4000000000, "it took too much memory");
}
