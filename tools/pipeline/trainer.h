/* A training run, from the untrained network to the model file. */
#ifndef TOOLS_PIPELINE_TRAINER_H
#define TOOLS_PIPELINE_TRAINER_H

#include "dataset.h"
#include "recipe.h"

#define CHECKPOINT_ENDING ".checkpoint"

typedef struct training_job {
    const recipe *plan;
    const dataset *set; /* Loaded. */
    const char *model_path;
    const dataset *validation; /* Loaded, and scored now and then for the plot. Both may be null. */
    const char *plot_path;
    /* If positive, a checkpoint this old is kept beside the model until that is written. */
    double checkpoint_seconds;
    bool resume;
    int threads; /* The user's limit, or 0. */
} training_job;

/* `net` comes from recipe_create_network(). A resumed run trains the checkpoint's instead, so the
 * result is to be read from the model file. */
cli_status train_model(voxen_context *ctx, voxen_net *net, const training_job *job);

#endif
