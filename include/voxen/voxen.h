/* The whole stable API of libvoxen. */
#ifndef VOXEN_VOXEN_H
#define VOXEN_VOXEN_H

#include "voxen/attention.h"
#include "voxen/base.h"
#include "voxen/broadcast.h"
#include "voxen/context.h"
#include "voxen/conv.h"
#include "voxen/coords.h"
#include "voxen/frame.h"
#include "voxen/kernel_map.h"
#include "voxen/net.h"
#include "voxen/norm.h"
#include "voxen/order.h"
#include "voxen/point_map.h"
#include "voxen/pool.h"
#include "voxen/quantize.h"
#include "voxen/runner.h"
#include "voxen/search.h"
#include "voxen/structure.h"
#include "voxen/train.h"

#endif
