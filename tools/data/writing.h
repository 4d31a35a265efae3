/* Putting what a model predicts into a cloud, and writing that. */
#ifndef TOOLS_DATA_WRITING_H
#define TOOLS_DATA_WRITING_H

#include "predict.h"

#define CONFIDENCE_FIELD "label_confidence"
#define PROBABILITY_FIELD "probability_"

/* How the user wants results written. Starts zeroed. The options fill the first four members, and
 * writing_settle() the others. */
typedef struct writing {
    cli_list keep, remap;
    bool confidence, probabilities;
    const reading *how;
    const voxen_model_info *model;
    int32_t *kept_codes;
    int32_t *codes; /* What is written for each class. */
} writing;

cli_status writing_settle(writing *self, const reading *how, const voxen_model_info *model);

/* Whether the format that `path` stands for holds nothing but labels. */
bool writing_has_only_labels(const char *path);

/* Whether some format or field might not hold the codes. */
bool writing_has_wide_codes(const writing *self);

/* Fails if the result of `input` could not hold the codes. Of LAS and LAZ it reads only the header.
 * A fault of the input itself passes, since labelling it will say why. */
cli_status writing_check_codes(const writing *self, const char *input, const char *output);

/* One result. Starts zeroed but for the first three members. */
typedef struct result_file {
    const writing *style;
    const sample *item; /* Its original is changed and written. */
    const char *path;
    const voxen_field *labels, *old_labels, *confidence, *colors[3];
    int64_t labelled, kept, unlabelled;
} result_file;

/* Adds the fields of the result, and fails now if it could not be written. */
cli_status result_prepare(result_file *self);

/* In PLY, a cloud without colours gets those of the classes. */
cli_status result_write(result_file *self, const prediction *predicted);

#endif
