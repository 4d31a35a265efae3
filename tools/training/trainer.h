/* A training run, from the untrained network to the model file. */
#ifndef TOOLS_TRAINING_TRAINER_H
#define TOOLS_TRAINING_TRAINER_H

#include "data/dataset.h"
#include "recipe.h"

#define IS_FINISHED " is finished, and stays as it is; to train again, leave out --resume"

typedef struct training_job {
    const recipe *plan;
    const dataset *set; /* Loaded. */
    const char *model_path;
    const char *checkpoint_path; /* If set, one is kept there until the model is written. */
    const dataset *validation; /* Loaded, and scored now and then for the plot. Both may be null. */
    const char *plot_path;
    double checkpoint_seconds;
    bool resume;
    uint64_t initial_weights; /* Their fingerprint, if the plan is to fine-tune. */
    int threads;              /* The user's limit, or 0. */
} training_job;

/* `net` comes from recipe_create_network() or tuning_create_network(). A resumed run trains the
 * checkpoint's instead, or none if it has finished, so the result is to be read from the file. */
cli_status train_model(voxen_context *ctx, voxen_net *net, const training_job *job);

#endif
