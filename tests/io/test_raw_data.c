/* Raw data gives the clean result, or a message that names the cause. */
#include "harness/matrix.h"
#include "io/surveys.h"

static const double foot = 0.3048;

/* Returns the number of points with the noise. */
static int add_noise(town_point *town)
{
    const town_point noise[] = {{3, 3, 19, 60000, 2, true},    {4, 9, 19, 60000, 7, false},
                                {9, 4, 22, 60000, 18, false},  {5, 5, 10, 60000, 2, false},
                                {5, 5.1, 10, 60000, 2, false}, {12, 5, 10, 60000, 2, false},
                                {9, 12, 10, 60000, 2, false},  {1, 15, 15, 60000, 9, false},
                                {8, 8, 120, 60000, 5, false},  {3e4, 3e4, 20, 60000, 2, false}};
    memcpy(town + TOWN_POINTS, noise, sizeof noise);
    return TOWN_POINTS + COUNT_OF(noise);
}

HOST_TEST(raw_noise_changes_no_other_label_and_is_not_ground)
{
    town_point *town = enter_town();
    const int points = add_noise(town);
    write_survey("noisy.las", town, points, 1, 1);
    expect_no_warning(succeed("segment m town.las --out clean.las" CPU));
    const test_outcome outcome = succeed("segment m noisy.las --out out.las --json" CPU);
    expect_words(outcome.err, "7 isolated points");
    EXPECT_INT(number_in(outcome, "kept"), 3);
    EXPECT_INT(count_changed_labels("out.las", "clean.las", TOWN_POINTS), 0);
    const voxen_cloud *result = read_cloud("out.las");
    for (int i = TOWN_POINTS; i < points; i++)
        EXPECT_INT(value_at(result, NULL, i), i < TOWN_POINTS + 3 ? town[i].class : 7);
    EXPECT_TEXT(json_at(succeed("eval m noisy.las --json" CPU), "confusion"),
                json_at(succeed("eval m town.las --json" CPU), "confusion"));
}

HOST_TEST(raw_groups_of_low_points_are_noise_if_they_are_deep_enough)
{
    static const struct {
        int count;
        double z;
    } groups[] = {{2, 17}, {25, 10}, {100, -999}};
    town_point *town = enter_town();
    for (int i = 0; i < COUNT_OF(groups); i++) {
        for (int j = 0; j < groups[i].count; j++)
            town[TOWN_POINTS + j] = (town_point){9 + 0.05 * j, 9, groups[i].z, 1000, 2, false};
        write_survey("noisy.las", town, TOWN_POINTS + groups[i].count, 1, 1);
        EXPECT_INT(number_in(succeed("segment m noisy.las --out a.las --json" CPU), "unlabelled"),
                   groups[i].count);
    }
}

HOST_TEST(raw_low_points_that_are_too_many_to_leave_out_are_named)
{
    town_point *town = enter_town();
    for (int i = 0; i < TOWN_POINTS; i += 20)
        town[i].z = 0;
    write_survey("a.las", town, TOWN_POINTS, 1, 1);
    expect_words(succeed("segment m a.las --out b.las" CPU).err, "300 points far below all others");
    expect_words(
        succeed("train --train a.las --val town.las --steps 1 --voxel-size 0.25" QUICK).err,
        "300 points far below all others");
}

HOST_TEST(raw_wild_intensities_are_missing_or_named)
{
    town_point *town = enter_town();
    succeed("segment m town.las --out clean.las" CPU);
    for (int i = 0; i < TOWN_POINTS; i += 200)
        town[i].intensity = UINT16_MAX;
    write_survey("a.las", town, TOWN_POINTS, 1, 1);
    expect_no_warning(succeed("segment m a.las --out b.las" CPU));
    EXPECT_INT(count_changed_labels("clean.las", "b.las", TOWN_POINTS), 0);
    EXPECT_INT(value_at(read_cloud("b.las"), "intensity", 0), UINT16_MAX);
    town[1].intensity = 30000; /* So the sensor has 16 bits. */
    write_survey("a.las", town, TOWN_POINTS, 1, 1);
    expect_words(succeed("segment m a.las --out b.las" CPU).err, "31 values such as 65535");
    EXPECT_INT(value_at(read_cloud("b.las"), NULL, 0), RULE_BRIGHT);
}

HOST_TEST(raw_noise_is_known_under_any_name_to_a_model_with_the_codes_of_las)
{
    test_enter_folder();
    const voxen_cloud *cloud =
        read_cloud(test_write_file("a.csv", TEST_LITERAL("x,y,z,Class\n0,0,0,7\n1,0,0,2\n")));
    voxen_model_info info = {sizeof info, .ignored_codes = (int32_t[]){7, 18}};
    for (info.ignored_count = 0; info.ignored_count <= 2; info.ignored_count++) {
        uint8_t verdicts[2];
        EXPECT_INT(voxen_cloud_screen(cloud, verdicts, &info, NULL), VOXEN_OK);
        EXPECT_INT(verdicts[0], info.ignored_count == 2 ? VOXEN_POINT_NOISE : VOXEN_POINT_USED);
        EXPECT_INT(verdicts[1], VOXEN_POINT_USED);
    }
}

HOST_TEST(raw_noise_takes_no_part_in_training)
{
    town_point *town = enter_town();
    write_survey("noisy.las", town, add_noise(town), 1, 1);
    succeed("train --train town.las --val town.las --steps 2 --out clean" QUICK);
    expect_words(succeed("train --train noisy.las --val noisy.las --steps 2 --out noisy" QUICK).err,
                 "without 1 withheld, without 2 of the noise");
    const test_bytes clean = test_read_file("clean"), noisy = test_read_file("noisy");
    const size_t weights = clean.size / 2;
    EXPECT(clean.size == noisy.size && !memcmp(clean.data + weights, noisy.data + weights, weights),
           "the weights differ");
    const test_outcome described[] = {succeed("info clean --json"), succeed("info noisy --json")};
    static const char *const keys[] = {"features", "classes", "density"};
    for (int i = 0; i < COUNT_OF(keys); i++)
        EXPECT_TEXT(json_at(described[1], keys[i]), json_at(described[0], keys[i]));
    expect_words(
        succeed("train --train noisy.las --val town.las --steps 1 --classes 7=pole" QUICK).err,
        "Classes: 2, 5, 6, 7 ");
}

HOST_TEST(raw_sparse_clouds_and_ground_under_trees_have_no_outliers)
{
    const voxen_feature height = {VOXEN_FEATURE_HEIGHT, .scale = 1, .cell_size = 8};
    const voxen_model_info info = {sizeof info, 0.25, 1, .features = &height};
    enum { POINTS = 1000 };
    voxen_cloud *cloud;
    REQUIRE(voxen_cloud_create(&cloud, POINTS, NULL) == VOXEN_OK, "no cloud");
    double *at = voxen_cloud_positions(own_cloud(cloud));
    uint8_t verdicts[POINTS], none[POINTS] = {0};
    test_random random = {1};
    for (int is_forest = 0; is_forest < 2; is_forest++) {
        for (int i = 0; i < 3 * POINTS; i++)
            at[i] = i % 3 < 2                      ? test_uniform(&random, 0, is_forest ? 7 : 9000)
                    : is_forest && i / 3 % 100 > 0 ? test_uniform(&random, 10, 20)
                                                   : 0;
        EXPECT_INT(voxen_cloud_screen(cloud, verdicts, &info, NULL), VOXEN_OK);
        EXPECT(memcmp(verdicts, none, POINTS) == 0, "a point is left out");
    }
}

/* Every `gap`th point lacks its intensity, and so many more points lack their height. */
static void write_table(const char *path, const town_point *town, int gap, double unit)
{
    FILE *file = fopen(path, "w");
    REQUIRE(file, "cannot write %s", path);
    fputs("x,y,z,intensity,label\n", file);
    for (int i = 0; i < TOWN_POINTS; i++)
        fprintf(file, "%.9f,%.9f,%.9f,%s,%d\n", town[i].x / unit, town[i].y / unit,
                town[i].z / unit,
                gap && i % gap == 0 ? (i % 2 ? "-9999" : "3.4e38")
                                    : test_format("%d", town[i].intensity),
                town[i].class);
    for (int i = 0; gap && i < TOWN_POINTS; i += gap)
        fprintf(file, "%f,%f,-9999,1000,2\n", town[i].x, town[i].y);
    fclose(file);
}

HOST_TEST(raw_marks_for_missing_data_are_no_values)
{
    const town_point *town = enter_town();
    write_table("whole.csv", town, 0, 1);
    write_table("gaps.csv", town, 5, 1);
    succeed("segment m whole.csv --out a.csv" CPU);
    EXPECT_INT(number_in(succeed("segment m gaps.csv --out b.csv --json" CPU), "unlabelled"),
               TOWN_POINTS / 5);
    EXPECT_INT(count_changed_labels("a.csv", "b.csv", TOWN_POINTS), 0);
    succeed("train --train gaps.csv --val gaps.csv --steps 1 --out t" QUICK);
    const double mean = strtod(json_at(succeed("info t --json"), "features/4/offset"), NULL);
    EXPECT(fabs(mean - 1000) < 20, "the mean intensity is %g", mean);
}

HOST_TEST(raw_units_are_converted_or_named)
{
    town_point *town = enter_town();
    write_table("metres.csv", town, 0, 1);
    write_table("feet.csv", town, 0, foot);
    succeed("segment m metres.csv --out a.csv" CPU);
    expect_no_warning(succeed("segment m feet.csv --out b.csv --units ft" CPU));
    EXPECT_INT(count_changed_labels("a.csv", "b.csv", TOWN_POINTS), 0);
    EXPECT(*voxen_cloud_positions(read_cloud("b.csv")) ==
               *voxen_cloud_positions(read_cloud("feet.csv")),
           "the result has other positions");
    expect_words(succeed("eval m feet.csv" CPU).err, "has a density of");
    expect_failure("eval m feet.csv --units yards", 2, "us-ft");

    succeed("segment m town.las --out a.las" CPU);
    for (int i = 0; i < TOWN_POINTS; i++)
        town[i].z = round(100 * town[i].z) / 10;
    write_survey("tall.las", town, TOWN_POINTS, 1, 0.1);
    succeed("segment m tall.las --out b.las --units km" CPU);
    EXPECT(count_changed_labels("a.las", "b.las", TOWN_POINTS) < 3,
           "the heights are not converted");

    write_rule_model("old", false);
    expect_words(succeed("segment old tall.las --out c.las" CPU).err, "not metres");
    write_survey("plain.las", town, TOWN_POINTS, 0, 0);
    expect_no_warning(succeed("segment old plain.las --out d.las" CPU));
    EXPECT_INT(count_changed_labels("c.las", "d.las", TOWN_POINTS), 0);
}

HOST_TEST(raw_units_are_converted_for_c_programs_too)
{
    const town_point point = {10 - LAS_EAST, 20 - LAS_NORTH, 30, 0, 2, false};
    test_enter_folder();
    write_survey("a.las", &point, 1, foot, 0.01);
    const voxen_feature z = {VOXEN_FEATURE_Z, .scale = 1};
    const voxen_model_info info = {sizeof info, 0.25, 1, &z, .unit = 1};
    int32_t voxel[4];
    float value = 0;
    const voxen_matrix coordinates = voxen_host_matrix(voxel, 1, 4, VOXEN_I32);
    const voxen_matrix features = voxen_host_matrix(&value, 1, 1, VOXEN_F32);
    voxen_error error;
    REQUIRE_IO(error, voxen_cloud_preprocess(read_cloud("a.las"), &coordinates, &features, &info, 0,
                                             &error));
    EXPECT(!memcmp(voxel, (int32_t[]){0, 12, 24, 1}, sizeof voxel) && value == 0.3F,
           "not converted");
}

HOST_TEST(raw_training_records_the_unit_of_its_files)
{
    town_point *town = enter_town();
    write_survey("val.las", town, TOWN_POINTS, 1, 1);
    for (int i = 0; i < TOWN_POINTS; i++)
        town[i].x /= foot, town[i].y /= foot, town[i].z /= foot;
    write_survey("feet.las", town, TOWN_POINTS, foot, foot);
    const char *train =
        "train --train feet.las --train town.las --val val.las --steps 1 --json --out t" QUICK;
    const test_outcome outcome = succeed(test_format("%s --voxel-size 2", train));
    expect_words(outcome.err, "12000 points in 2 clouds");
    expect_no_warning(outcome);
    const test_outcome model = succeed("info t --json");
    EXPECT_TEXT(json_at(model, "units"), "ft");
    EXPECT(number_in(model, "voxel_size") == 2, "the voxel size is not in feet");
    const double density = strtod(json_at(model, "density/1"), NULL) / (foot * foot);
    EXPECT(fabs(density - 20) < 3, "the density is %g per square metre", density);
    const double size = number_in(succeed(test_format("%s --preset aerial", train)), "voxel_size");
    EXPECT(fabs(size * foot - 0.25) < 1e-12, "the preset's voxels are %g ft", size);
}

HOST_TEST(raw_degrees_are_refused)
{
    const town_point *town = enter_town();
    las_write("declared.las",
              (las_spec){4, 6, TOWN_POINTS, .record_number = 2112,
                         .system = TEST_LITERAL("GEOGCS[\"g\"]")},
              town);
    FILE *file = fopen("plain.csv", "w");
    REQUIRE(file, "cannot write");
    fputs("x,y,z,intensity,label\n", file);
    for (int i = 0; i < TOWN_POINTS; i++)
        fprintf(file, "%.8f,%.8f,%f,9,%d\n", 3 + town[i].x / 8e4, 43 + town[i].y / 11e4, town[i].z,
                town[i].class);
    fclose(file);
    for (int i = 0; i < 2; i++) {
        const char *name = i ? "declared.las" : "plain.csv";
        expect_failure(test_format("segment m %s --out a.ply" CPU, name), 1, "longitude");
        expect_failure(test_format("eval m %s" CPU, name), 1, "longitude");
        expect_failure(test_format("train --train %s --val town.las" QUICK, name), 1, "longitude");
        expect_words(succeed(test_format("info %s", name)).err, "longitude");
    }
}

HOST_TEST(raw_fields_on_another_scale_are_named_and_rescaled)
{
    town_point *town = enter_town();
    write_rule_model("old", false);
    write_survey("val.las", town, TOWN_POINTS, 1, 1);
    succeed("segment m town.las --out clean.las" CPU);
    for (int i = 0; i < TOWN_POINTS; i++)
        town[i].intensity *= 16;
    write_survey("bright.las", town, TOWN_POINTS, 1, 1);
    expect_words(succeed("segment m bright.las --out a.las" CPU).err, "--rescale intensity");
    EXPECT_INT(count_changed_labels("a.las", "clean.las", TOWN_POINTS), TOWN_POINTS);
    static const char *const remedies[] = {"m --rescale Intensity",
                                           "old --rescale intensity=0.0625"};
    for (int i = 0; i < COUNT_OF(remedies); i++) {
        expect_no_warning(
            succeed(test_format("segment %s bright.las --out a.las" CPU, remedies[i])));
        EXPECT_INT(count_changed_labels("a.las", "clean.las", TOWN_POINTS), 0);
        EXPECT_INT(value_at(read_cloud("a.las"), "intensity", 0), town[0].intensity);
    }
    expect_failure("eval m bright.las --rescale red=2" CPU, 2, "does not use");
    expect_failure("eval old bright.las --rescale intensity" CPU, 2, "give a factor");
    const char *train = "train --train town.las --train bright.las --val val.las --steps 1" QUICK;
    expect_words(succeed(train).err, "on another scale");
    expect_no_warning(succeed(test_format("%s --rescale intensity", train)));

    for (int divisor = 1024; divisor <= 1 << 20; divisor *= 1024) {
        for (int i = 0; i < TOWN_POINTS; i++)
            town[i].intensity /= 1024;
        write_survey("dim.las", town, TOWN_POINTS, 1, 1);
        const char *words = divisor == 1024 ? "on another scale" : "'intensity' is empty";
        expect_words(succeed("eval m dim.las" CPU).err, words);
        expect_words(succeed("eval old dim.las" CPU).err, words);
    }
}
