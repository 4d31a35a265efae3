#include "recipe.h"

#include <string.h>

/* The 19 classes of the SemanticKITTI benchmark, with the data set's raw ids. */
static const voxen_class kitti_classes[] = {
    {"car", 0x3D8BFF, CLASS_CODES(10, 252)},
    {"bicycle", 0x5CE1E6, CLASS_CODES(11)},
    {"motorcycle", 0x1FA3A3, CLASS_CODES(15)},
    {"truck", 0x7A5CFF, CLASS_CODES(18, 258)},
    {"other-vehicle", 0xA9C4FF, CLASS_CODES(20, 13, 16, 256, 257, 259)},
    {"person", 0xFF3B5C, CLASS_CODES(30, 254)},
    {"bicyclist", 0xFF8FA3, CLASS_CODES(31, 253)},
    {"motorcyclist", 0xB3245A, CLASS_CODES(32, 255)},
    {"road", 0x8791A8, CLASS_CODES(40, 60)},
    {"parking", 0xD7B8F3, CLASS_CODES(44)},
    {"sidewalk", 0xC77DDB, CLASS_CODES(48)},
    {"other-ground", 0x8C5A7A, CLASS_CODES(49)},
    {"building", 0xF5B84B, CLASS_CODES(50)},
    {"fence", 0xF0703C, CLASS_CODES(51)},
    {"vegetation", 0x35B55F, CLASS_CODES(70)},
    {"trunk", 0xA5713F, CLASS_CODES(71)},
    {"terrain", 0xB3D66B, CLASS_CODES(72)},
    {"pole", 0xF4F4F4, CLASS_CODES(80)},
    {"traffic-sign", 0xFFF23D, CLASS_CODES(81)},
};

/* Unlabelled, outlier, other-structure and other-object. */
static const int32_t kitti_ignored[] = {0, 1, 52, 99};

/* Car to motorcyclist, trunk, pole and traffic-sign. */
#define KITTI_OBJECTS (0xFFU | 1U << 15 | 1U << 17 | 1U << 18)

/* z is measured from the road, 1.73 m below the sensor, so that bf16 resolves a kerb. */
static const voxen_feature kitti_features[] = {
    {VOXEN_FEATURE_ONE, .scale = 1},
    {VOXEN_FEATURE_FIELD, "intensity", .offset = 0.25, .scale = 5},
    {VOXEN_FEATURE_Z, .offset = -1.73, .scale = 0.5},
    {VOXEN_FEATURE_RANGE, .offset = 10, .scale = 0.05},
};

/* The standard classes of LAS 1.4. */
static const voxen_class asprs_classes[] = {
    {"unclassified", 0x8791A8, CLASS_CODES(1)},    {"ground", 0xA5713F, CLASS_CODES(2)},
    {"low vegetation", 0xD5E68C, CLASS_CODES(3)},  {"medium vegetation", 0x86CF5F, CLASS_CODES(4)},
    {"high vegetation", 0x249A50, CLASS_CODES(5)}, {"building", 0xF0703C, CLASS_CODES(6)},
    {"water", 0x3D8BFF, CLASS_CODES(9)},           {"rail", 0x8C5A7A, CLASS_CODES(10)},
    {"road", 0xC77DDB, CLASS_CODES(11)},           {"wire guard", 0xFF8FA3, CLASS_CODES(13)},
    {"wire conductor", 0xFFF23D, CLASS_CODES(14)}, {"tower", 0xFF3B5C, CLASS_CODES(15)},
    {"wire connector", 0xB3245A, CLASS_CODES(16)}, {"bridge deck", 0x7A5CFF, CLASS_CODES(17)},
};

/* Never classified, low noise, model key point, overlap and high noise. */
static const int32_t asprs_ignored[] = {0, 7, 8, 12, 18};

enum { FIRST_USER_CODE = 64 };

/* What the presets that learn from crops share. */
#define ON_CROPS                                                                                   \
    .network = "14A", .steps = 3000, .batch = 4, .learning_rate = 3e-3, .weight_decay = 0.05,      \
    .warmup = 0.05, .balance = 0.3

#define CROP_CHANGES                                                                               \
    .scale = 0.1, .stretch = 0.1, .tilt = 0.02, .dropout = 0.3, .field_gain = 0.15,                \
    .field_noise = 0.15

static const recipe presets[] = {
    {
        .name = "auto",
        .model = {.struct_size = sizeof(voxen_model_info)},
        .height_cells = {2, 8, 32},
        ON_CROPS,
        .augment = {.crop_voxels = 192, CROP_CHANGES},
    },
    {
        .name = "aerial",
        .model = {.struct_size = sizeof(voxen_model_info),
                  .voxel_size = 0.25,
                  .ignored_count = COUNT_OF(asprs_ignored),
                  .ignored_codes = asprs_ignored},
        .height_cells = {2, 8, 32},
        .known_count = COUNT_OF(asprs_classes),
        .known_classes = asprs_classes,
        .first_unused_code = FIRST_USER_CODE,
        ON_CROPS,
        .augment = {.crop_voxels = 160, CROP_CHANGES},
    },
    {
        .name = "indoor",
        .model = {.struct_size = sizeof(voxen_model_info), .voxel_size = 0.04},
        .height_cells = {8, 64},
        ON_CROPS,
        .augment = {.crop_voxels = 160, CROP_CHANGES},
    },
    {
        .name = "semantickitti",
        .model = {.struct_size = sizeof(voxen_model_info),
                  .voxel_size = 0.1,
                  .feature_count = COUNT_OF(kitti_features),
                  .features = kitti_features,
                  .class_count = COUNT_OF(kitti_classes),
                  .classes = kitti_classes,
                  .ignored_count = COUNT_OF(kitti_ignored),
                  .ignored_codes = kitti_ignored},
        .network = "14A",
        .steps = 2000,
        .batch = 2,
        .learning_rate = 3e-3,
        .weight_decay = 0.05,
        .warmup = 0.05,
        .balance = 0.3,
        .augment = {.sectors = 8,
                    .scale = 0.1,
                    .stretch = 0.1,
                    .tilt = 0.03,
                    .shift = 1,
                    .lift = 0.15,
                    .dropout = 0.3,
                    .field_gain = 0.15,
                    .field_noise = 0.15,
                    .pastes = 1,
                    .pasted_classes = KITTI_OBJECTS},
    },
};

static const voxen_minkunet_options small_network = {
    .variant = "14A",
    .stem_size = 3,
    .stem_channels = 16,
    .planes = {16, 32, 48, 64, 48, 32, 32, 16},
};

cli_status recipe_from_preset(recipe *plan, const char *name)
{
    for (int i = 0; i < COUNT_OF(presets); i++) {
        if (strcmp(name, presets[i].name) == 0) {
            *plan = presets[i];
            return CLI_OK;
        }
    }
    cli_complain("unknown preset '%s'; the presets are:", name);
    for (int i = 0; i < COUNT_OF(presets); i++)
        fprintf(stderr, "  %s\n", presets[i].name);
    return CLI_USAGE;
}

cli_status recipe_create_network(voxen_context *ctx, voxen_net **net, const recipe *plan)
{
    const voxen_transformer_options transformer = {
        sizeof transformer, plan->network, plan->model.feature_count, plan->model.class_count};
    if (strcmp(plan->network, "ptv3") == 0 || strcmp(plan->network, "litept") == 0)
        return cli_check(ctx, voxen_net_create_transformer(ctx, net, &transformer));
    voxen_minkunet_options options = {.variant = plan->network};
    if (strcmp(plan->network, "small") == 0)
        options = small_network;
    options.struct_size = sizeof options;
    options.in_channels = plan->model.feature_count;
    options.classes = plan->model.class_count;
    voxen_status status = voxen_net_create_minkunet(ctx, net, &options);
    if (status == VOXEN_ERR_ARGUMENT)
        return cli_misuse("--network takes litept, ptv3, small or a MinkUNet: %s",
                          voxen_context_error(ctx));
    return cli_check(ctx, status);
}
