/* The voxen command and the examples, run as a user would. */
#include "harness/matrix.h"
#include "io/command.h"

#include <jansson.h>
#include <math.h>

enum { FLOOR_POINTS = 1500, WALL_POINTS = 500, POINTS = FLOOR_POINTS + WALL_POINTS };
enum { ROAD = 40, BUILDING = 50 };

#define TRAIN                                                                                      \
    "train --preset semantickitti --train a.bin --val b.bin --network small --voxel-size 0.25 "    \
    "--json "

/* Writes NAME.bin and NAME.label: a road, and a wall above it. */
static void write_scan(const char *name, uint64_t seed)
{
    float points[POINTS][4];
    uint32_t labels[POINTS];
    test_random random = {seed};
    for (int i = 0; i < POINTS; i++) {
        const bool on_floor = i < FLOOR_POINTS;
        points[i][0] = (float)test_uniform(&random, -4, 4);
        points[i][1] = on_floor ? (float)test_uniform(&random, -4, 4) : 4;
        points[i][2] = on_floor ? -1.7F : (float)test_uniform(&random, -1, 2);
        points[i][3] = (float)test_uniform(&random, 0, 0.5);
        labels[i] = on_floor ? ROAD : BUILDING;
    }
    test_write_file(test_format("%s.bin", name), (test_bytes){(char *)points, sizeof points});
    test_write_file(test_format("%s.label", name), (test_bytes){(char *)labels, sizeof labels});
}

static void write_scans(void)
{
    test_enter_folder();
    write_scan("a", 1);
    write_scan("b", 2);
}

FAST_BACKEND_TEST(command_trains_segments_and_scores)
{
    write_scans();
    const char *device = device_of(ctx);
    const double accuracy = number_in(
        succeed(test_format(TRAIN "--steps 30 --learning-rate 0.02 --device %s --out m", device)),
        "accuracy");
    EXPECT(accuracy > 95, "the accuracy is %g", accuracy);
    const test_outcome scored = succeed(test_format("eval m b.bin --json --device %s", device));
    EXPECT(number_in(scored, "accuracy") == accuracy, "eval disagrees with train");

    succeed(test_format("segment m b.bin --out p.label --png p.png --device %s", device));
    const test_bytes labels = test_read_file("p.label");
    REQUIRE(labels.size == POINTS * sizeof(uint32_t), "p.label has %zu bytes", labels.size);
    int right = 0;
    for (int i = 0; i < POINTS; i++)
        right += ((uint32_t *)labels.data)[i] == (i < FLOOR_POINTS ? ROAD : BUILDING);
    EXPECT(fabs(100.0 * right / POINTS - accuracy) < 1e-9, "%d labels are right", right);
    EXPECT(memcmp(test_read_file("p.png").data, "\x89PNG", 4) == 0, "p.png is no PNG file");

    succeed(test_format("segment m b.bin --out p.ply --device %s", device));
    EXPECT_INT(number_in(succeed("info p.ply --json"), "points"), POINTS);
    EXPECT_INT(number_in(succeed(test_format("eval m p.ply --json --device %s", device)), "miou"),
               100);
}

FAST_BACKEND_TEST(command_repeats_a_model_from_its_seed)
{
    write_scans();
    const char *train = test_format(TRAIN "--steps 4 --device %s", device_of(ctx));
    succeed(test_format("%s --out first --threads 1", train));
    succeed(test_format("%s --out second --threads 3", train));
    succeed(test_format("%s --out other --seed 1", train));
    EXPECT(test_same_bytes(test_read_file("first"), test_read_file("second")), "the models differ");
    EXPECT(!test_same_bytes(test_read_file("first"), test_read_file("other")),
           "the seed is unused");
}

HOST_TEST(command_names_bad_input_and_keeps_old_output)
{
    write_scans();
    succeed(TRAIN "--steps 1 --device cpu --out m");
    const test_bytes model = test_read_file("m"), scan = test_read_file("b.bin");
    const test_bytes old = TEST_LITERAL("the old content");
    test_write_file("old.ply", old);
    test_write_file("cut", (test_bytes){model.data, model.size / 2});
    test_write_file("cut.bin", (test_bytes){scan.data, scan.size - 1});
    test_write_file("bare.bin", scan);
    test_write_file("b.label", (test_bytes){test_read_file("b.label").data, 40});

    expect_failure("segment cut a.bin --out old.ply --device cpu", 1, "truncated");
    expect_failure("segment m cut.bin --out old.ply --device cpu", 1, "truncated");
    expect_failure("segment m a.bin --out absent/new.ply --device cpu", 1, "absent/");
    expect_failure("segment m a.bin --out old.ply --device cuda:99", 1, "voxen: ");
    expect_failure("eval m b.bin --device cpu", 1, "has 10 labels, but the scan has 2000 points");
    expect_failure("eval m bare.bin --device cpu", 1, "label");
    expect_failure(TRAIN "--device cpu --out m", 1, "has 10 labels");
    expect_failure(TRAIN "--device cpu --out a.bin", 1, "would replace an input");
    EXPECT(test_same_bytes(test_read_file("old.ply"), old), "the old cloud was touched");
    EXPECT(test_same_bytes(test_read_file("m"), model), "the old model was touched");
}

HOST_TEST(command_explains_wrong_usage)
{
    test_enter_folder();
    expect_failure("", 2, "Usage");
    expect_failure("paint", 2, "paint");
    expect_failure("train --val b", 2, "--train");
    expect_failure(TRAIN "--steps 0", 2, "--steps");
    expect_failure(TRAIN "--preset lunar", 2, "semantickitti");
    expect_failure("segment m a.bin --out a.txt", 2, "a.txt");
    expect_failure("eval m a.bin --device tpu", 2, "tpu");
    expect_failure("bench --only all", 2, "layers");
    EXPECT(strstr(succeed("train --help").out, "--resume"), "the help lacks an option");
}

FAST_BACKEND_TEST(command_demo_writes_its_results)
{
    test_enter_folder();
    const test_outcome outcome =
        succeed(test_format("demo --steps 2 --json --out d --device %s", device_of(ctx)));
    EXPECT(strstr(outcome.err, "simulated"), "the demo does not say that its scans are simulated");
    EXPECT(number_in(succeed("info d/prediction.ply --json"), "points") ==
               number_in(outcome, "points"),
           "the cloud is not the one that was scored");
    EXPECT(memcmp(test_read_file("d/prediction.png").data, "\x89PNG", 4) == 0,
           "there is no picture");
}

FAST_BACKEND_TEST(command_bench_reports_a_checked_time)
{
    test_enter_folder();
    const test_outcome outcome =
        succeed(test_format("bench --only maps --json --device %s", device_of(ctx)));
    json_t *report = json_loads(outcome.out, 0, NULL);
    double time = 0, floor_time = 0;
    EXPECT_INT(json_unpack(report, "{s[{sF sF}]}", "results", "microseconds", &time,
                           "floor_microseconds", &floor_time),
               0);
    EXPECT(floor_time > 0 && time > 0, "%g us against a floor of %g", time, floor_time);
    json_decref(report);
}

HOST_TEST(example_convolution)
{
    test_enter_folder();
    const test_outcome outcome = test_run("examples/convolution", "");
    EXPECT_INT(outcome.status, 0);
    EXPECT_TEXT(outcome.out, "voxel 0: 3\nvoxel 1: 7\nvoxel 2: 6\nvoxel 3: 8\n");
}

FAST_BACKEND_TEST(example_training_loop)
{
    test_enter_folder();
    const test_outcome outcome = test_run("examples/training_loop", device_of(ctx));
    EXPECT(outcome.status == 0, "%s", outcome.err);
    const char *last = strstr(outcome.out, "step 60: loss ");
    REQUIRE(last, "unexpected output: %s", outcome.out);
    EXPECT(strtod(last + strlen("step 60: loss "), NULL) < 0.1, "it did not learn: %s",
           outcome.out);
    EXPECT(strstr(outcome.out, " 0 bytes left"), "memory was not given back: %s", outcome.out);
}

HOST_TEST(example_classifier)
{
    test_enter_folder();
    const test_outcome outcome = test_run("examples/classifier", "");
    const char *last = strstr(outcome.out, "step 400: loss ");
    REQUIRE(outcome.status == 0 && last, "unexpected output: %s%s", outcome.out, outcome.err);
    EXPECT(strtod(last + strlen("step 400: loss "), NULL) < 0.1, "it did not learn: %s",
           outcome.out);
}

FAST_BACKEND_TEST(command_fuzz_passes_a_seeded_run)
{
    test_enter_folder();
    const test_outcome outcome = succeed(
        test_format("fuzz --seed 1 --cases 300 --jobs 2 --json --device %s", device_of(ctx)));
    EXPECT_INT(number_in(outcome, "cases"), 300);
    expect_every_operator(outcome);
}

CUDA_TEST(command_fuzz_passes_rows_that_cusparse_would_misread)
{
    test_enter_folder();
    succeed(test_format(
        "fuzz --device %s --replay op=broadcast,seed=541533393,rows=1528,dims=2,"
        "channels=31,out_channels=96,layout=2,variant=29,integers=1,segment=segment-cusparse",
        device_of(ctx)));
}

CUDA_TEST(command_fuzz_repeats_long_sums_through_cusparse)
{
    test_enter_folder();
    succeed(test_format(
        "fuzz --device %s --replay op=instance-norm,rows=32852,channels=2,segment=segment-cusparse",
        device_of(ctx)));
}

/* A corner's weight is 2.5e-45, of which f32 keeps two bits. */
FAST_BACKEND_TEST(command_fuzz_passes_weights_that_underflow)
{
    test_enter_folder();
    succeed(
        test_format("fuzz --device %s --replay op=splat,rows=33,dims=4,tensor_stride=12,variant=33",
                    device_of(ctx)));
}

HOST_TEST(command_fuzz_replays_a_case)
{
    test_enter_folder();
    test_write_file("case", TEST_LITERAL("op=pool,op2=conv,rows=50,dims=3,size=3,dtype=f16\n"));
    EXPECT_INT(number_in(succeed("fuzz --replay case --device cpu --json"), "cases"), 1);
    expect_failure("fuzz --replay op=conv,gather=gather-wgmma --device cpu", 1, "gather-wgmma");
    expect_failure("fuzz --replay op=conv,dims=9 --device cpu", 2, "dims");
    expect_failure("fuzz --op paint", 2, "channelwise");
}
