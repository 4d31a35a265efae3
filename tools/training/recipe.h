/* Everything that decides what a training run does, and the presets. */
#ifndef TOOLS_TRAINING_RECIPE_H
#define TOOLS_TRAINING_RECIPE_H

#include "command/cli.h"
#include "voxen/io.h"

enum { RECIPE_HEIGHTS = 3, MAX_BATCH = 1024, MIN_CROP = 16, MAX_CROP = 1 << 16 };

/* A training scene is a crop, or is put together from sectors of several scans. Each is turned, may
 * be mirrored, and is changed at random by up to these values. */
typedef struct augmentation {
    int sectors;             /* Per scene. With none, it is a crop, */
    int64_t crop_voxels;     /* which is this wide. */
    double scale;            /* Relative, of all axes together, */
    double stretch;          /* and of each on its own. */
    double tilt;             /* The slope added to the ground. */
    double shift;            /* Of a sector: metres along x and y, */
    double lift;             /* and along z. */
    double dropout;          /* The share of points left out. */
    double field_gain;       /* Relative change of a feature field, such as intensity. */
    double field_noise;      /* Added to each of its values, after the feature's scaling. */
    int pastes;              /* So many more scans contribute their points of */
    uint64_t pasted_classes; /* the classes whose bits are set here. */
} augmentation;

typedef struct recipe {
    const char *name;
    voxen_model_info model; /* A preset's is in metres. What is zero is found in the data. */
    double height_cells[RECIPE_HEIGHTS]; /* The cell sizes of found features, in voxels. */
    int32_t known_count;                 /* Names and colours for found classes. */
    const voxen_class *known_classes;
    bool is_tuning;            /* They and the preprocessing are those of an initial model. */
    int32_t first_unused_code; /* If set, codes from this one on are ignored. */
    const char *network;       /* "litept", "ptv3", "small" or a MinkUNet variant. */
    int64_t seed;
    int64_t steps;
    int64_t batch; /* Scenes per step. */
    double learning_rate;
    double weight_decay;
    double warmup;  /* The share of the steps. */
    double balance; /* A class weighs its frequency to the power of minus this. */
    augmentation augment;
} recipe;

static inline double recipe_crop_width(const recipe *plan)
{
    return plan->augment.sectors ? 0 : (double)plan->augment.crop_voxels * plan->model.voxel_size;
}

/* Fails as wrong usage, listing the presets. */
cli_status recipe_from_preset(recipe *plan, const char *name);

/* Creates the untrained network, without its parameters. */
cli_status recipe_create_network(voxen_context *ctx, voxen_net **net, const recipe *plan);

/* The `code_count` and `codes` of a voxen_class. */
#define CLASS_CODES(...)                                                                           \
    COUNT_OF(((const int32_t[]){__VA_ARGS__})), (const int32_t[])                                  \
    {                                                                                              \
        __VA_ARGS__                                                                                \
    }

#endif
