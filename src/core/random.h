/* SplitMix64 (Steele, Lea and Flood, 2014), for the host and for kernels. */
#ifndef VOXEN_CORE_RANDOM_H
#define VOXEN_CORE_RANDOM_H

#include "core/portable.h"

#include <stdint.h>

#define VOXEN_RANDOM_STEP UINT64_C(0x9e3779b97f4a7c15)

/* Number `index` of the sequence that `seed` starts. */
VOXEN_PORTABLE uint64_t voxen_random_at(uint64_t seed, uint64_t index)
{
    uint64_t bits = seed + (index + 1) * VOXEN_RANDOM_STEP;
    bits = (bits ^ (bits >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ (bits >> 27)) * UINT64_C(0x94d049bb133111eb);
    return bits ^ (bits >> 31);
}

VOXEN_PORTABLE uint64_t voxen_next_random(uint64_t *state)
{
    const uint64_t bits = voxen_random_at(*state, 0);
    *state += VOXEN_RANDOM_STEP;
    return bits;
}

#endif
