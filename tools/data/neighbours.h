/* Letting a tile of a survey see the edges of the tiles around it. */
#ifndef TOOLS_DATA_NEIGHBOURS_H
#define TOOLS_DATA_NEIGHBOURS_H

#include "predict.h"

typedef struct neighbourhood neighbourhood;

/* Finds where each tile lies. Those from `first` up to `end`, which this process labels, are read;
 * for the others a header serves. The caller destroys `*out`, even after a failure. */
cli_status neighbours_create(neighbourhood **out, const listing *tiles, int64_t first, int64_t end,
                             const reading *how, const predictor *predict);

/* Null is ignored. */
void neighbours_destroy(neighbourhood *self);

/* Makes a cloud of the tile's points, followed by those of the others that can sway their labels.
 * It is the same however the survey is shared out. The caller destroys it, even after a failure. */
cli_status neighbours_join(neighbourhood *self, voxen_cloud **joined, sample *item, int64_t tile);

#endif
