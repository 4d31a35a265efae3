/* Scenes from upright cylinders around random points, for clouds of any extent. */
#ifndef TOOLS_TRAINING_CROPS_H
#define TOOLS_TRAINING_CROPS_H

#include "batch.h"

bool batch_add_crop(batch_maker *maker, int32_t scene);

#endif
