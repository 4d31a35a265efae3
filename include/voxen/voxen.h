/* The whole stable API of libvoxen. */
#ifndef VOXEN_VOXEN_H
#define VOXEN_VOXEN_H

#include "voxen/base.h"
#include "voxen/context.h"
#include "voxen/conv.h"
#include "voxen/coords.h"
#include "voxen/kernel_map.h"
#include "voxen/net.h"
#include "voxen/quantize.h"
#include "voxen/train.h"

#endif
