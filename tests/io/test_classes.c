/* Keeping, merging and remapping classes, and fine-tuning. */
#include "io/surveys.h"

HOST_TEST(classes_are_kept_and_remapped)
{
    town_point *town = enter_town();
    town[0].class = 9;
    town[1].class = 11, town[1].is_withheld = true;
    write_survey("town.las", town, TOWN_POINTS, 1, 1);
    succeed("segment m town.las --out plain.las" CPU);
    succeed("segment m town.las --out a.las --keep 5 --keep 9 --remap 6=17 --remap 2=8" CPU);
    succeed("segment m town.las --out b.las --keep 5,9 --remap 6=17,2=8 --label-field new" CPU);
    const voxen_cloud *plain = read_cloud("plain.las"), *a = read_cloud("a.las"),
                      *b = read_cloud("b.las");
    EXPECT_INT(value_at(plain, NULL, 1), 11);
    for (int i = 0; i < TOWN_POINTS; i++) {
        const int want = i < 2 || town[i].class == 5     ? town[i].class
                         : value_at(plain, NULL, i) == 6 ? 17
                                                         : 8;
        EXPECT_INT(value_at(a, NULL, i), want);
        EXPECT_INT(value_at(b, "new", i), want);
    }
    expect_same_cloud(b, read_cloud("town.las"));
    expect_failure("segment m town.las --out a.las --remap 5=3" CPU, 2, "none of the model's");
    test_write_file("bare.csv", TEST_LITERAL("x,y,z,intensity\n1,2,3,4\n"));
    expect_failure("segment m bare.csv --out a.csv --keep 2" CPU, 1, "--keep needs");
}

HOST_TEST(classes_of_one_name_are_merged)
{
    const town_point *town = enter_town();
    int high = 0;
    for (int i = 0; i < TOWN_POINTS; i++)
        high += town[i].class != 2;
    const test_outcome trained =
        succeed("train --train town.las --val town.las --out t --json --steps 9 --steps 1 "
                "--classes 6=high --classes 5=high,4=high --ignore 0 --ignore 1" QUICK);
    EXPECT_TEXT(json_at(trained, "classes/1/points"), test_format("%d", high));
    EXPECT_INT(number_in(trained, "steps"), 1);
    const test_outcome model = succeed("info t --json");
    EXPECT_TEXT(json_at(model, "classes"),
                "[{\"name\":\"class 2\",\"codes\":[2]},{\"name\":\"high\",\"codes\":[6,5,4]}]");
    EXPECT_TEXT(json_at(model, "ignored_codes"), "[0,1]");
    expect_failure("segment t town.las --out a.las --remap 6=10,5=11" CPU, 2,
                   "cannot part 6 and 5");
    succeed("train --init t --train town.las --val town.las --out u --classes 6=tall" CPU);
    EXPECT_TEXT(json_at(succeed("info u --json"), "classes/1"),
                "{\"name\":\"tall\",\"codes\":[6,5,4]}");
}

FAST_BACKEND_TEST(classes_fine_tuning_beats_training_afresh)
{
    test_enter_folder();
    las_write_town("first.las", TOWN_POINTS, 1);
    las_write_town("second.las", TOWN_POINTS, 2);
    const char *fresh = "--preset aerial --network small --batch 1 --crop 48 --learning-rate 0.01";
    const char *train = test_format("train --device %s --json --val first.las", device_of(ctx));
    succeed(test_format("%s --train first.las --train second.las %s --steps 40 --out base", train,
                        fresh));
    const test_outcome base = succeed("info base --json");
    static const char *const classes[] = {"", "--classes 5=high,6=high"};
    for (int i = 0; i < COUNT_OF(classes); i++) {
        const char *few = test_format("%s --train second.las --steps 3 %s", train, classes[i]);
        const double tuned =
            number_in(succeed(test_format("%s --init base --out tuned", few)), "miou");
        const double afresh =
            number_in(succeed(test_format("%s %s --out afresh", few, fresh)), "miou");
        EXPECT(tuned > afresh + 5, "%s: %g against %g", classes[i], tuned, afresh);
    }
    const test_outcome tuned = succeed("info tuned --json");
    static const char *const settings[] = {"voxel_size", "features/4/offset", "training/preset",
                                           "training/crop"};
    for (int i = 0; i < COUNT_OF(settings); i++)
        EXPECT_TEXT(json_at(tuned, settings[i]), json_at(base, settings[i]));
    EXPECT_TEXT(json_at(tuned, "training/learning_rate"), "0.00333333333");
    EXPECT_TEXT(json_at(tuned, "classes/1/codes"), "[5,6]");
    expect_failure(test_format("%s --train second.las --init base --voxel-size 1", train), 2,
                   "0.25");
}

HOST_TEST(classes_under_other_codes_start_from_their_likes)
{
    town_point *town = enter_town();
    for (int i = 0; i < TOWN_POINTS; i++)
        town[i].class = town[i].class == 2 ? 21 : 20;
    write_survey("own.las", town, TOWN_POINTS, 1, 1);
    const test_outcome tuned = succeed(
        "train --init m --train own.las --val own.las --steps 1 --learning-rate 1e-9 --json" CPU);
    EXPECT(number_in(tuned, "accuracy") > 99, "%s", tuned.out);
}

HOST_TEST(classes_keep_their_weights_when_others_are_added)
{
    enter_town();
    succeed("train --init m --train town.las --val town.las --steps 1 --learning-rate 1e-9 "
            "--ignore 5 --out same" CPU);
    succeed("segment m town.las --out a.las" CPU);
    succeed("segment same town.las --out b.las" CPU);
    EXPECT_INT(count_changed_labels("a.las", "b.las", TOWN_POINTS), 0);

    succeed("train --init m --train town.las --val town.las --steps 1 --learning-rate 1e-9 --out "
            "more" CPU);
    EXPECT_TEXT(json_at(succeed("info more --json"), "classes/1/codes"), "[5]");
    succeed("segment m town.las --out a.las --probabilities" CPU);
    succeed("segment more town.las --out b.las --probabilities" CPU);
    double odds[2];
    for (int i = 0; i < 2; i++) {
        const voxen_cloud *cloud = read_cloud(i ? "b.las" : "a.las");
        odds[i] = value_at(cloud, "probability_6", 0) / value_at(cloud, "probability_2", 0);
    }
    EXPECT(fabs(odds[1] / odds[0] - 1) < 1e-4, "the odds went from %g to %g", odds[0], odds[1]);
}
