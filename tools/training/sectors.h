/* Scenes put together from sectors of scans that surround their sensor. */
#ifndef TOOLS_TRAINING_SECTORS_H
#define TOOLS_TRAINING_SECTORS_H

#include "batch.h"

bool batch_add_sectors(batch_maker *maker, int32_t scene);

#endif
