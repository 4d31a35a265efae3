/* Surveys of many tiles, and the reports on them. */
#include "io/surveys.h"

#include <sys/resource.h>

enum { SIDE = 3, TILES = SIDE * SIDE };

static int tile_of(town_point point, double width)
{
    return (int)(SIDE * point.x / width) * SIDE + (int)(SIDE * point.y / width);
}

/* Writes whole.las, and tiles/0.las to tiles/8.las, which are stretched in plan view. */
static const town_point *cut_town(int points, double stretch)
{
    const town_point *town = las_town(points, 4);
    town_point *part = test_alloc(points, sizeof *part);
    write_survey("whole.las", town, points, 1, 1);
    make_folder("tiles");
    for (int tile = 0; tile < TILES; tile++) {
        int count = 0;
        for (int i = 0; i < points; i++)
            if (tile_of(town[i], sqrt(points / 20.0)) == tile)
                part[count] = town[i], part[count].x *= stretch, part[count++].y *= stretch;
        write_survey(test_format("tiles/%d.las", tile), part, count, 1, 1);
    }
    return town;
}

static int count_changes_from_whole(const char *folder, const town_point *town, int points)
{
    const voxen_field *whole = field_of(read_cloud("labelled.las"), NULL);
    int changed = 0;
    for (int tile = 0; tile < TILES; tile++) {
        const voxen_field *part =
            field_of(read_cloud(test_format("%s/%d.las", folder, tile)), NULL);
        for (int i = 0, next = 0; i < points; i++)
            if (tile_of(town[i], sqrt(points / 20.0)) == tile)
                changed += voxen_field_get(whole, i) != voxen_field_get(part, next++);
    }
    return changed;
}

FAST_BACKEND_TEST(many_tiles_with_neighbours_get_the_labels_of_the_whole)
{
    enum { POINTS = 8000 };
    test_enter_folder();
    const town_point *town = cut_town(POINTS, 1);
    succeed("train --train whole.las --val tiles/0.las --steps 20 --voxel-size 0.5 --out m" QUICK);
    succeed(test_format("segment m whole.las --out labelled.las --device %s", device_of(ctx)));
    succeed(test_format("segment m tiles --out alone --device %s", device_of(ctx)));
    succeed(test_format("segment m tiles --out joined --neighbours --device %s", device_of(ctx)));
    const int alone = count_changes_from_whole("alone", town, POINTS);
    const int joined = count_changes_from_whole("joined", town, POINTS);
    EXPECT(alone > POINTS / 1000 && joined <= POINTS / 1000, "%d and %d labels differ", alone,
           joined);
}

/* These tiles are wider than what a neighbour sees of them. */
HOST_TEST(many_shards_give_the_files_of_one_process)
{
    enum { POINTS = 9000, SHARDS = 4, STRETCH = 8 };
    test_enter_folder();
    write_rule_model("m", false);
    cut_town(POINTS, STRETCH);
    const char *segment =
        "segment m tiles --neighbours --overlap 1 --confidence --json" CPU " --out";
    succeed(test_format("%s one", segment));
    succeed("segment m tiles --confidence --out alone" CPU);
    EXPECT(!test_same_bytes(test_read_file("one/4.las"), test_read_file("alone/4.las")),
           "neighbours make no difference");
    double files = 0;
    for (int shard = 0; shard < SHARDS - 1; shard++)
        files += number_in(succeed(test_format("%s many --shard %d/%d", segment, shard, SHARDS)),
                           "files");
    EXPECT_INT(files, 6);
    struct stat before, after;
    stat("many/0.las", &before);
    const test_outcome rest = succeed(test_format("%s many --skip-done", segment));
    EXPECT_INT(number_in(rest, "skipped"), 6);
    EXPECT_TEXT(json_at(rest, "results/8/status"), "labelled");
    EXPECT(stat("many/0.las", &after) == 0 && after.st_ino == before.st_ino,
           "it was written again");
    for (int tile = 0; tile < TILES; tile++)
        EXPECT(test_same_bytes(test_read_file(test_format("one/%d.las", tile)),
                               test_read_file(test_format("many/%d.las", tile))),
               "tile %d differs", tile);
    EXPECT_INT(number_in(succeed(test_format("%s none --shard 0/20", segment)), "files"), 0);
    expect_failure(test_format("%s none --shard 4/4", segment), 2, "from 0");

    const test_bytes stale = test_read_file("tiles/0.las");
    memcpy(stale.data + 179, &(double){LAS_EAST + 1}, sizeof(double));
    test_write_file("tiles/0.las", stale);
    test_write_file("tiles/3.las", TEST_LITERAL("LASF"));
    const char *warnings = succeed(test_format("%s bad --shard 0/9", segment)).err;
    expect_words(warnings, "outside the bounds in its header");
    expect_words(warnings, "tiles/3.las cannot be read");
}

HOST_TEST(many_results_that_are_older_than_a_neighbour_are_named)
{
    const town_point *town = enter_town();
    const char *segment = "segment m town.las late.las --out out --neighbours --skip-done" CPU;
    expect_failure(segment, 1, "late.las");
    usleep(20000); /* The times of files advance in ticks. */
    write_survey("late.las", town, TOWN_POINTS, 1, 1);
    expect_words(succeed(segment).err,
                 "out/town.las counts as done, but is older than the tile late.las");
    REQUIRE(unlink("out/town.las") == 0, "cannot remove");
    succeed(segment);
    expect_no_warning(succeed(segment));
}

HOST_TEST(many_files_are_reported_one_by_one)
{
    enter_town();
    make_folder("d");
    test_write_file("d/a.las", TEST_LITERAL("LASF"));
    test_write_file("d/b.copc.laz", test_read_file("town.las"));
    test_write_file("d/c.e57", TEST_LITERAL("ASTM-E57"));
    test_write_file("d/d.shp", TEST_LITERAL("?"));
    test_write_file("d/.e.las", TEST_LITERAL("?"));
    test_write_file("list", TEST_LITERAL("town.las\r\n\r\nabsent.las\n"));
    static const char *const commands[][2] = {
        {"segment m d --inputs list --out out --format las" CPU, "labelled"},
        {"eval m d town.las absent.las" CPU, "scored"},
        {"info d town.las absent.las", "read"}};
    for (int i = 0; i < COUNT_OF(commands); i++) {
        test_case("%s", commands[i][0]);
        const test_outcome outcome = test_run("voxen", test_format("%s --json", commands[i][0]));
        EXPECT_INT(outcome.status, 1);
        EXPECT_INT(number_in(outcome, "failed"), 3);
        expect_words(json_at(outcome, "results/0/error"), "truncated");
        EXPECT_TEXT(json_at(outcome, "results/1/status"), commands[i][1]);
        expect_words(json_at(outcome, "results/2/error"),
                     "E57 format is not read; convert the file with PDAL: pdal translate 'd/c.e57' "
                     "'d/c.laz'");
        EXPECT_TEXT(json_at(outcome, "results/3/input"), "town.las");
        EXPECT_TEXT(json_at(outcome, "passed_over"), "[\"d/.e.las\",\"d/d.shp\"]");
        expect_words(outcome.err, "Leaving out d/d.shp");
    }
    EXPECT(exists("out/b.las") && exists("out/town.las"), "a result is missing");
}

HOST_TEST(many_scores_follow_from_the_confusion)
{
    enter_town();
    test_write_file("a.csv", TEST_LITERAL("x,y,z,intensity,label\n0,0,0,9,2\n1,0,0,9,2\n2,0,0,9,2\n"
                                          "3,0,0,9,6\n4,0,5,9,6\n5,0,5,9,40\n"));
    const test_outcome scores = succeed("eval m a.csv --json" CPU);
    EXPECT_TEXT(json_at(scores, "confusion"), "[[3,0,0],[1,1,0],[0,1,0]]");
    EXPECT_TEXT(json_at(scores, "classes/0"), "{\"name\":\"ground\",\"code\":2,\"points\":3,"
                                              "\"iou\":75.0,\"precision\":75.0,\"recall\":100.0}");
    EXPECT_TEXT(json_at(scores, "classes/2/precision"), "null");
    expect_words(succeed("eval m a.csv" CPU).out, "75.0%      75.0%     100.0%");

    /* The two scores of a point 5 m up differ by ln(21) - ln(7). */
    succeed("segment m a.csv --out b.csv --probabilities --confidence" CPU);
    const voxen_cloud *result = read_cloud("b.csv");
    EXPECT(fabs(value_at(result, "probability_6", 4) - 0.75) < 1e-6 &&
               fabs(value_at(result, "probability_2", 4) - 0.25) < 1e-6,
           "wrong probabilities");
    EXPECT(value_at(result, "probability_6", 4) == value_at(result, "label_confidence", 4),
           "wrong confidence");
    succeed("segment m a.csv --out b.csv --probabilities --remap 6=2" CPU);
    EXPECT(fabs(value_at(read_cloud("b.csv"), "probability_2", 4) - 1) < 1e-6,
           "they are not added");
}

HOST_TEST(many_clouds_are_described_with_units_and_density)
{
    const town_point *town = enter_town();
    make_folder("d");
    write_survey("d/a.las", town, TOWN_POINTS, 1, 0.3048);
    write_survey("d/b.las", town, TOWN_POINTS / 2, 0.3048, 0.3048);
    const test_outcome all = succeed("info d --json");
    EXPECT_INT(number_in(all, "points"), TOWN_POINTS + TOWN_POINTS / 2);
    EXPECT_TEXT(json_at(all, "units"), "mixed");
    EXPECT_TEXT(json_at(all, "vertical_units"), "ft");
    const double want[] = {20, 10 / (0.3048 * 0.3048)};
    for (int i = 0; i < 2; i++) {
        const double density = strtod(json_at(all, test_format("results/%d/density", i)), NULL);
        EXPECT(fabs(density / want[i] - 1) < 0.1, "the density is %g, not %g", density, want[i]);
    }
    expect_words(succeed("info d/a.las").out, "units   m; z: ft");
    expect_words(succeed("info m").out, "intensity, usually from 510 to 1490");
}

HOST_TEST(many_kinds_of_text_reach_no_terminal_as_commands)
{
    enter_town();
    make_folder("d");
    test_write_file(
        "d/\x1B[2J.csv",
        TEST_LITERAL("x,y,z,intensity,label,\x1BMq,\xC2\x9Br,\x9Bs,höhe\n1,2,3,4,2,0,0,0,0\n"));
    test_write_file("d/\x1B[2J.doc", TEST_LITERAL("?"));
    static const char *const commands[] = {"info d",
                                           "info d --json",
                                           "info m",
                                           "eval m d" CPU,
                                           "eval m d --label-field absent" CPU,
                                           "segment m d --out \x1B" CPU};
    for (int i = 0; i < COUNT_OF(commands); i++) {
        const test_outcome outcome = test_run("voxen", commands[i]);
        EXPECT(!strpbrk(outcome.out, "\x1B\x9B") && !strpbrk(outcome.err, "\x1B\x9B"), "%s",
               commands[i]);
    }
    expect_words(succeed("info d").out, "?Mq, ?r, ?s, höhe");
}

static double seconds_for(const char *command, int files)
{
    const char *folder = test_format("in%d", files);
    if (!exists(folder)) {
        make_folder(folder);
        for (int i = 0; i < files; i++)
            REQUIRE(symlink("../tiny.las", test_format("%s/%06d.las", folder, i)) == 0,
                    "cannot link");
    }
    struct rusage before, after;
    getrusage(RUSAGE_CHILDREN, &before);
    succeed(test_format("%s %s", command, folder));
    getrusage(RUSAGE_CHILDREN, &after);
    return (double)(after.ru_utime.tv_sec - before.ru_utime.tv_sec) +
           1e-6 * (double)(after.ru_utime.tv_usec - before.ru_utime.tv_usec);
}

HOST_TEST(many_files_are_planned_in_proportional_time)
{
    enter_town();
    las_write_town("tiny.las", 20, 1);
    const char *plan = "segment m --out results/of/the/survey --shard 0/1000000" CPU;
    const double few = seconds_for(plan, 3000), many = seconds_for(plan, 30000);
    EXPECT(many < fmax(25 * few, 1), "%g s, then %g s", few, many);
}

HOST_TEST(many_files_with_far_points_take_little_memory)
{
    town_point *town = enter_town();
    for (int i = 250; i < 500; i++)
        town[i].x += 3e4, town[i].y += 3e4;
    write_survey("tiny.las", town, 500, 1, 1);
    struct rusage one, hundred;
    const char *train = "train --val town.las --steps 1 --voxel-size 0.25" QUICK " --train";
    seconds_for(train, 1);
    getrusage(RUSAGE_CHILDREN, &one);
    seconds_for(train, 100);
    getrusage(RUSAGE_CHILDREN, &hundred);
    EXPECT(hundred.ru_maxrss < one.ru_maxrss + 200L * 1024, "%ld KiB, then %ld", one.ru_maxrss,
           hundred.ru_maxrss);
}

/* More files than a process may have mappings, after those that fill the memory for training. */
HOST_TEST(large_training_on_a_hundred_thousand_files)
{
    test_require_large();
    enter_town();
    las_write_town("tiny.las", 1000000, 1);
    seconds_for("info", 34);
    make_folder("big");
    REQUIRE(rename("tiny.las", "big/tiny.las") == 0 && rename("in34", "big/in") == 0,
            "cannot move");
    las_write_town("tiny.las", 20, 1);
    const char *train =
        "train --val town.las --steps 2 --voxel-size 0.25" QUICK " --train big/in --train";
    const double few = seconds_for(train, 10000), many = seconds_for(train, 100000);
    EXPECT(many < 12 * few, "%g s, then %g s", few, many);
}
