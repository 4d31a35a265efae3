/* Fine-tuning: starting from a trained model. */
#ifndef TOOLS_TRAINING_TUNING_H
#define TOOLS_TRAINING_TUNING_H

#include "data/dataset.h"
#include "recipe.h"

/* The text on how a model was made, parsed. Null unless `voxen train` wrote it. */
json_t *tuning_read_record(const voxen_model *model);

/* A copy of the model's information that is whole, whatever the file's version. */
voxen_model_info tuning_copy_info(const voxen_model *model);

/* Makes the recipe that the model was trained with or, if `preset` is not null, that one. It has
 * the model's preprocessing, knows its classes, and points into it. */
cli_status tuning_make_recipe(recipe *plan, const voxen_model *initial, const char *preset);

/* Copies the model's network, with a last layer for the plan's classes, which are those of `set`.
 * `fingerprint` is of the model's weights. */
cli_status tuning_create_network(voxen_context *ctx, voxen_net **net, uint64_t *fingerprint,
                                 const recipe *plan, voxen_model *initial, const dataset *set);

#endif
