/* Nothing is lost: no file is replaced by mistake, and no run fails at its end. */
#include "io/surveys.h"

#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>

#define TRAIN "train --train town.las --val town.las" QUICK

static void make_link(const char *target, const char *path)
{
    REQUIRE(symlink(target, path) == 0, "cannot link %s", path);
}

HOST_TEST(safety_no_output_replaces_an_input)
{
    enter_town();
    const test_bytes town = test_read_file("town.las"), model = test_read_file("m");
    make_folder("d"), make_folder("d/scans"), make_folder("d/scans/scans"), make_folder("out");
    test_write_file("d/scans/x.las", town);
    las_write_town("d/scans/scans/x.las", 100, 2);
    make_link("../d/scans/x.las", "out/town.las");
    make_link("town.las", "t.checkpoint");
    REQUIRE(link("m", "hard.ply") == 0, "cannot link");
    test_write_file("s.bin", TEST_LITERAL("0123456789abcdef"));
    test_write_file("s.label", TEST_LITERAL("0123"));
    static const char *const commands[] = {
        "segment m d/scans --out d",
        "segment m town.las d/scans --out out",
        "segment m town.las --out d/../town.las",
        "segment m town.las --out new/.././",
        "segment m town.las --out hard.ply",
        "segment m town.las --out a.las --png ./m",
        "segment m s.bin --out s.label",
        "train --train s.bin --val s.bin --out s.label",
        (TRAIN " --out t"),
        (TRAIN " --plot ./town.las"),
        "train --train town.las --val town.las --init m --out ./m",
    };
    for (int i = 0; i < COUNT_OF(commands); i++)
        expect_failure(commands[i], 1, "would replace an input");
    EXPECT(test_same_bytes(test_read_file("d/scans/x.las"), town) &&
               test_same_bytes(test_read_file("town.las"), town) &&
               test_same_bytes(test_read_file("m"), model),
           "an input has changed");
}

HOST_TEST(safety_no_output_replaces_another)
{
    enter_town();
    make_folder("d");
    make_link("d", "alias");
    make_link("../later", "d/dangling");
    las_write_town("d/town.las", 100, 2);
    expect_failure(TRAIN " --out a --plot ./a", 2, "same file");
    expect_failure(TRAIN " --out d/a --plot alias/a", 2, "same file");
    expect_failure(TRAIN " --out later --plot alias/dangling", 2, "same file");
    expect_failure(TRAIN " --out a --plot a.checkpoint", 2, "same file");
    expect_failure("segment m town.las --out a.ply --png d/../a.ply", 2, "same file");
    expect_failure("segment m town.las d/town.las --out out", 1, "would become out/town.las");
    EXPECT(!exists("out") && !exists("a") && !exists("later"), "something was written");
}

static void expect_refused_before_training(const char *options, int status, const char *words)
{
    expect_failure(test_format(TRAIN " --steps 2000000000 %s", options), status, words);
}

HOST_TEST(safety_training_checks_at_its_start)
{
    enter_town();
    expect_refused_before_training("--classes 2=caf\xE9", 2, "UTF-8");
    expect_refused_before_training("--plot absent/a.png", 1, "absent/");
    expect_refused_before_training("--out /dev/null --plot a.png", 1, "must be a file");
    expect_refused_before_training(test_format("--plot a.png --out %0250d", 0), 1, "too long");
    FILE *file = fopen("split.csv", "w");
    REQUIRE(file, "cannot write");
    fputs("x,y,z,intensity,label\n", file);
    for (int i = 0; i < 100; i++)
        fprintf(file, "%.1f,%d,0,9,2\n", i % 2 * 1e10 + i, i % 7);
    fclose(file);
    expect_refused_before_training("--val split.csv", 1, "out of the voxel grid's range");

    const char *name =
        "Низкая_растительность_и_кустарник_道道道道道道道道道道道道道道道道道道道道道";
    EXPECT_TEXT(json_at(succeed(test_format(TRAIN " --steps 1 --json --classes 2=%s", name)),
                        "classes/0/name"),
                name);
}

HOST_TEST(safety_codes_that_do_not_fit_fail_before_labelling)
{
    const town_point *town = enter_town();
    las_write("old.las", (las_spec){2, 1, .points = TOWN_POINTS}, town);
    /* With so little memory, the labelling would fail in its own words. */
    expect_failure("segment m old.las --out a.las --memory 1" CPU, 1, "at most 31");
    expect_failure("segment m town.las --out a.las --remap 2=300 --memory 1" CPU, 1,
                   "cannot hold the code 300");
    expect_failure("segment m town.las --out a.label --label-field p --remap 2=-1 --memory 1" CPU,
                   1, "cannot hold");
    expect_failure(
        test_format("segment m town.las --out a.las --memory 1 --label-field %040d" CPU, 0), 1,
        "at most 32 letters");
    expect_failure("segment m town.las --out a.copc.laz", 2, "would not be COPC");
    EXPECT(!exists("a.las"), "something was written");
    succeed("segment m old.las --out a.las --remap 40=31" CPU);
}

HOST_TEST(safety_codes_are_tried_on_all_files_before_the_first_is_labelled)
{
    const town_point *town = enter_town();
    las_write("old.las", (las_spec){2, 1, .points = TOWN_POINTS}, town);
    test_write_file("bad.las", TEST_LITERAL("LASF"));
    test_write_file(
        "a.ply",
        TEST_LITERAL("ply\nformat ascii 1.0\nelement vertex 2\nproperty float x\n"
                     "property float y\nproperty float z\nproperty float "
                     "intensity\nproperty uchar label\nend_header\n1 2 3 4 5\n2 2 3 4 5\n"));
    const test_outcome outcome =
        test_run("voxen", "segment m town.las old.las --out out --json" CPU);
    EXPECT_INT(outcome.status, 1);
    EXPECT_TEXT(json_at(outcome, "results/0/status"), "cancelled");
    expect_words(json_at(outcome, "results/1/error"), "at most 31");
    expect_failure("segment m town.las a.ply --out out --label-field label --remap 2=-1" CPU, 1,
                   "2 of 2 results");
    EXPECT(!exists("out/town.las"), "something was written");
    const test_outcome damaged =
        test_run("voxen", "segment m bad.las town.las --out out --json" CPU);
    EXPECT_INT(number_in(damaged, "failed"), 1);
    EXPECT_TEXT(json_at(damaged, "results/1/status"), "labelled");
    succeed("segment m town.las old.las --out out --label-field new" CPU);
}

HOST_TEST(safety_a_write_that_is_cut_off_leaves_nothing)
{
    enter_town();
    struct rlimit before;
    getrlimit(RLIMIT_FSIZE, &before);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){20000, before.rlim_max});
    expect_failure("segment m town.las --out a.las" CPU, 1, "too large");
    setrlimit(RLIMIT_FSIZE, &before);
    EXPECT_INT(test_count_files(), 2);
}

/* Whether the process has a file open in the folder "out". */
static bool is_writing(int process)
{
    for (int file = 3; file < 16; file++) {
        char link[64], target[1024] = "";
        snprintf(link, sizeof link, "/proc/%d/fd/%d", process, file);
        if (readlink(link, target, sizeof target - 1) > 0 && strstr(target, "/out/"))
            return true;
    }
    return false;
}

HOST_TEST(safety_a_signal_during_a_write_leaves_no_partial_file)
{
    enter_town();
    las_write_town("large.las", 100000, 1);
    make_folder("out");
    static const int signals[] = {SIGTERM, SIGHUP};
    for (int i = 0; i < COUNT_OF(signals); i++) {
        int status = 0, attempts = 0;
        signal(signals[i], SIG_DFL);                      /* A child inherits what nohup ignores. */
        while (!WIFSIGNALED(status) && attempts++ < 10) { /* A busy machine may miss the moment. */
            const int child =
                test_start("voxen", "segment m large.las --out out/a.ply --probabilities" CPU);
            while (waitpid(child, &status, WNOHANG) == 0)
                if (is_writing(child))
                    kill(child, signals[i]);
        }
        EXPECT(WIFSIGNALED(status) && WTERMSIG(status) == signals[i],
               "it did not end by the signal");
        EXPECT_INT(voxen_cloud_points(read_cloud("out/a.ply")), 100000);
        EXPECT(unlink("out/a.ply") == 0 && rmdir("out") == 0, "a partial file is left");
        make_folder("out");
    }
}

HOST_TEST(safety_a_hang_up_saves_a_checkpoint)
{
    enter_town();
    signal(SIGHUP, SIG_DFL);
    const int child = test_start("voxen", TRAIN " --steps 1000000 --out t --resume");
    int status;
    while (!strstr(test_read_file(".err").data, "starting from the first step")) {
        REQUIRE(waitpid(child, &status, WNOHANG) == 0, "the run ended by itself");
        usleep(5000);
    }
    kill(child, SIGHUP); /* From the terminal, */
    kill(child, SIGHUP); /* and from the shell. */
    waitpid(child, &status, 0);
    EXPECT(WIFEXITED(status) && WEXITSTATUS(status) == 1, "the status is %#x", status);
    EXPECT_TEXT(json_at(succeed("info t.checkpoint --json"), "training/steps"), "1000000");
}

HOST_TEST(safety_resuming_leaves_a_finished_model)
{
    enter_town();
    const double accuracy = number_in(succeed(TRAIN " --steps 2 --out t --json"), "accuracy");
    struct stat before, after;
    stat("t", &before);
    const test_outcome again = succeed(TRAIN " --steps 3 --out t --resume --json");
    expect_words(again.err, "of 2 steps, is finished");
    EXPECT(number_in(again, "accuracy") == accuracy, "it scored another model");
    test_write_file("t.checkpoint", test_read_file("t"));
    expect_words(succeed(TRAIN " --steps 2 --out t --resume").err, "is finished");
    EXPECT(stat("t", &after) == 0 && after.st_ino == before.st_ino, "the model was written again");
}
