/* Seeded random numbers (SplitMix64).
 *
 * C leaves the order of a call's arguments and of an initialiser's values open: draw at most one
 * number in each, or the result depends on the compiler.
 */
#ifndef TOOLS_DATA_RANDOM_H
#define TOOLS_DATA_RANDOM_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

typedef struct random_source {
    uint64_t state;
} random_source;

static inline uint64_t random_scramble(uint64_t bits)
{
    bits = (bits ^ (bits >> 30)) * UINT64_C(0xBF58476D1CE4E5B9);
    bits = (bits ^ (bits >> 27)) * UINT64_C(0x94D049BB133111EB);
    return bits ^ (bits >> 31);
}

static inline uint64_t random_bits(random_source *random)
{
    return random_scramble(random->state += UINT64_C(0x9E3779B97F4A7C15));
}

/* Each `stream` of a seed is a sequence of its own. */
static inline random_source random_start(uint64_t seed, uint64_t stream)
{
    random_source root = {seed};
    return (random_source){random_scramble(random_bits(&root) + stream)};
}

static inline double random_between(random_source *random, double low, double high)
{
    return low + (high - low) * (double)(int64_t)(random_bits(random) >> 11) * 0x1p-53;
}

static inline double random_around(random_source *random, double centre, double reach)
{
    return random_between(random, centre - reach, centre + reach);
}

static inline bool random_chance(random_source *random, double probability)
{
    return random_between(random, 0, 1) < probability;
}

static inline int64_t random_below(random_source *random, int64_t count)
{
    const uint64_t bits = random_bits(random);
    return count > 0 ? (int64_t)(bits % (uint64_t)count) : 0;
}

/* Mixes `count` words of 32 bits into a fingerprint. */
static inline uint64_t random_digest(uint64_t fingerprint, const void *words, int64_t count)
{
    for (int64_t i = 0; i < count; i++) {
        uint32_t word;
        memcpy(&word, (const uint32_t *)words + i, sizeof word);
        fingerprint += random_scramble((uint64_t)i << 32 | word);
    }
    return random_scramble(fingerprint);
}

#endif
