/* From a user's own labelled clouds to labelled new ones. */
#include "io/command.h"
#include "io/las.h"

#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define QUICK " --network small --batch 1 --crop 64 --learning-rate 0.02 "

enum { POINTS = 12000 };

static void write_towns(void)
{
    test_enter_folder();
    REQUIRE(mkdir("train", S_IRWXU) == 0, "cannot make a folder");
    las_write_town("train/a.las", POINTS, 1);
    las_write_town("train/b.LAS", POINTS, 2);
    test_write_file("train/notes.txt", TEST_LITERAL("Flown in 2024.\n"));
    las_write_town("val.las", POINTS, 3);
}

/* The cloud as a spreadsheet would hold it, with a last point that is not finite. */
static void write_table(const char *path, const voxen_cloud *cloud, bool with_labels)
{
    FILE *file = fopen(path, "w");
    REQUIRE(file, "cannot write %s", path);
    fputs(with_labels ? "X;Y;Z;Reflectance;kind\n" : "X;Y;Z;Reflectance\n", file);
    for (int64_t i = 0; i < voxen_cloud_points(cloud); i++) {
        const double *at = voxen_cloud_positions(cloud) + 3 * i;
        fprintf(file, with_labels ? "%.2f;%.2f;%.2f;%g;%g\n" : "%.2f;%.2f;%.2f;%g\n", at[0], at[1],
                at[2], value_at(cloud, "intensity", i), value_at(cloud, NULL, i) - 2);
    }
    fputs(with_labels ? "1;nan;3;4;0\n" : "1;nan;3;4\n", file);
    fclose(file);
}

FAST_BACKEND_TEST(pipeline_learns_from_las_files_without_a_preset)
{
    write_towns();
    const test_outcome trained = succeed(test_format(
        "train --train train --val val.las --out m --classes 6=roof --steps 60 --json" QUICK
        "--device %s",
        device_of(ctx)));
    expect_words(trained.err, "Classes: 2, 5, 6 ");
    expect_words(trained.err, "nearby, intensity (");
    expect_words(trained.err, "Voxel size: 0.3,");
    expect_words(trained.out, "\"roof\"");
    EXPECT(number_in(trained, "miou") > 85, "%s", trained.out);
    EXPECT(memcmp(test_read_file("m.png").data, "\x89PNG", 4) == 0, "there is no plot");

    succeed(test_format("segment m val.las --out out.las --confidence --png out.png --device %s",
                        device_of(ctx)));
    const voxen_cloud *input = read_cloud("val.las"), *output = read_cloud("out.las");
    double right = 0, confidence = 0;
    for (int64_t i = 0; i < POINTS; i++) {
        right += value_at(input, NULL, i) == value_at(output, NULL, i);
        confidence += value_at(output, "label_confidence", i) / POINTS;
        voxen_field_set(field_of(input, NULL), i, value_at(output, NULL, i));
    }
    EXPECT(fabs(100 * right / POINTS - number_in(trained, "accuracy")) < 1e-9, "%g are right",
           right);
    EXPECT(confidence > 0.6 && confidence < 1, "the mean confidence is %g", confidence);
    expect_same_cloud(output, input);
}

HOST_TEST(pipeline_labels_a_folder_in_each_files_format)
{
    write_towns();
    const voxen_cloud *town = read_cloud("val.las");
    write_table("table.csv", town, true);
    const char *train =
        "train --train table.csv --val table.csv --out m --device cpu --steps 2" QUICK;
    expect_failure(train, 1, "Use --label-field");
    expect_failure(test_format("%s --label-field Reflectance", train), 1, "up to 256 different");
    expect_failure(test_format("%s --label-field kind --features kind", train), 2,
                   "holds the labels");
    expect_failure(test_format("%s --label-field kind --features red", train), 1, "'red'");
    const test_outcome trained = succeed(test_format("%s --label-field kind --ignore 4", train));
    expect_words(trained.err, "Classes: 0, 3; ignoring 4");
    expect_words(trained.err, "table.csv is in both --train and --val");

    REQUIRE(mkdir("new", S_IRWXU) == 0 && mkdir("new/deep", S_IRWXU) == 0, "cannot make folders");
    write_table("new/deep/c.csv", town, false);
    write_cloud(town, "new/b.ply");
    write_cloud(town, "new/d.las");
    test_write_file("new/a.las", TEST_LITERAL("LASF"));
    expect_failure("segment m new --out new/out --device cpu", 2, "outside");
    expect_failure("segment m new --out out --device cpu", 1, "1 of 4 files failed");
    const voxen_cloud *table = read_cloud("out/deep/c.csv");
    const voxen_cloud *others[] = {read_cloud("out/b.ply"), read_cloud("out/d.las")};
    EXPECT_TEXT(columns_of(table), "X,Y,Z,Reflectance,kind");
    EXPECT_INT(value_at(table, "kind", POINTS), -1);
    expect_same_cloud(others[1], town);
    int same = 0;
    for (int i = 0; i < POINTS; i++)
        same += value_at(table, "kind", i) == value_at(others[0], "kind", i) &&
                value_at(table, "kind", i) == value_at(others[1], "kind", i);
    EXPECT(same > 0.99 * POINTS, "only %d labels are the same in every format", same);

    unlink("new/a.las");
    EXPECT_INT(number_in(succeed("segment m new --out ply --format ply --json --device cpu"),
                         "unlabelled"),
               1);
    EXPECT_INT(voxen_cloud_points(read_cloud("ply/deep/c.ply")), POINTS + 1);
}

static void stop_after_a_checkpoint(const char *arguments, int signal_number)
{
    struct stat before = {0}, now;
    stat("stopped.checkpoint", &before);
    signal(SIGINT, SIG_DFL); /* A shell's background jobs ignore it, and children inherit that. */
    const int child = test_start("voxen", arguments);
    while (stat("stopped.checkpoint", &now) != 0 || now.st_ino == before.st_ino) {
        REQUIRE(waitpid(child, NULL, WNOHANG) == 0, "the run ended before it could be stopped");
        usleep(500);
    }
    kill(child, signal_number);
    waitpid(child, NULL, 0);
    EXPECT(access("stopped", F_OK) != 0, "the run was not stopped");
}

/* Its dropped paths and shuffled orders must go on where they were. */
FAST_BACKEND_TEST(pipeline_resumes_a_transformer_to_the_same_bits)
{
    write_towns();
    const char *train =
        test_format("train --preset aerial --train train --val val.las --steps 8" QUICK
                    "--network litept --crop 32 --learning-rate 0.001 --device %s --out",
                    device_of(ctx));
    succeed(test_format("%s whole", train));
    const char *resume = test_format("%s stopped --resume", train);
    stop_after_a_checkpoint(test_format("%s --checkpoint 0.001", resume), SIGKILL);
    expect_words(succeed(resume).err, "Resuming after step");
    EXPECT(test_same_bytes(test_read_file("stopped"), test_read_file("whole")),
           "the models differ");
}

FAST_BACKEND_TEST(pipeline_resumes_to_the_same_bits)
{
    write_towns();
    const char *train = test_format(
        "train --preset aerial --train train --val val.las --steps 30" QUICK "--device %s --out",
        device_of(ctx));
    succeed(test_format("%s whole", train));
    const char *resume = test_format("%s stopped --resume", train);
    stop_after_a_checkpoint(test_format("%s --checkpoint 0.001", resume), SIGKILL);
    stop_after_a_checkpoint(test_format("%s --checkpoint 0.001", resume), SIGINT);
    expect_failure(test_format("%s --balance 1", resume), 1, "its balance was 0.3");
    expect_words(succeed(resume).err, "Resuming after step");
    EXPECT(test_same_bytes(test_read_file("stopped"), test_read_file("whole")),
           "the models differ");
    EXPECT(access("stopped.checkpoint", F_OK) != 0, "the checkpoint was left behind");
}
