#ifndef VOXEN_NET_RUNNER_IDLE_H
#define VOXEN_NET_RUNNER_IDLE_H

#include "core/backend.h"

/* A host back end for measuring memory. Its costly primitives take at least their usual scratch,
 * but leave their results unwritten. */
voxen_primitives voxen_idle_primitives(const voxen_primitives *real);

#endif
