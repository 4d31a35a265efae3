/* The LASzip library, which is opened on first use and never linked. */
#ifndef VOXEN_IO_LASZIP_H
#define VOXEN_IO_LASZIP_H

#include "../support.h"

/* Copies `points` from one open LAS or LAZ file to another, which it starts anew. */
voxen_status voxen_laszip_convert(int to, int from, uint64_t points, bool compress,
                                  voxen_error *error);

/* Fails if the library cannot be loaded. */
voxen_status voxen_laszip_check(voxen_error *error);

#endif
