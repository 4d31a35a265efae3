/* Hashing coordinates, and finding them in a set.
 *
 * A coordinate's key is a linear function of it, so the key of x + offset is the sum of two keys.
 * Different coordinates may share a key: a match is always confirmed on the coordinates.
 */
#ifndef VOXEN_CPU_INDEX_H
#define VOXEN_CPU_INDEX_H

#include "cpu/cpu.h"

#include <string.h>

enum { VOXEN_MAX_WIDTH = 1 + VOXEN_MAX_DIMS };

/* Open addressing with linear probing, at most half full. */
typedef struct voxen_slots {
    int32_t *rows; /* VOXEN_NO_ROW where free. */
    int32_t bits;  /* log2 of their number. */
    const int32_t *coords;
    int32_t width;
} voxen_slots;

/* Most sites of a window are empty. A Bloom filter with two bits in one word rules out over 99% of
 * those without a branch. */
typedef struct voxen_index {
    voxen_slots slots;
    uint64_t *filter;
    int32_t filter_bits; /* log2 of its words. */
} voxen_index;

/* What `value` in column `col` adds to a key. */
static inline uint64_t voxen_key_term(int64_t value, int32_t col)
{
    /* The fractions of the square roots of the first primes, made odd. */
    static const uint64_t FACTORS[VOXEN_MAX_WIDTH] = {
        0x6a09e667f3bcc909, 0xbb67ae8584caa73b, 0x3c6ef372fe94f82b, 0xa54ff53a5f1d36f1,
        0x510e527fade682d1, 0x9b05688c2b3e6c1f, 0x1f83d9abfb41bd6b, 0x5be0cd19137e2179,
    };
    return (uint64_t)value * FACTORS[col];
}

static inline uint64_t voxen_key(const int32_t *coord, int32_t width)
{
    uint64_t key = 0;
    for (int32_t col = 0; col < width; col++)
        key += voxen_key_term(coord[col], col);
    return key;
}

/* Breaks up the regular patterns that a lattice leaves in its keys. Use the high bits first. */
static inline uint64_t voxen_hash(uint64_t key)
{
    const uint64_t golden_ratio = 0x9e3779b97f4a7c15;
    return (key ^ key >> 32) * golden_ratio;
}

static inline int32_t voxen_slot_bits(int64_t rows)
{
    int32_t bits = 4;
    while (INT64_C(1) << bits < 2 * rows)
        bits++;
    return bits;
}

static inline size_t voxen_slot_bytes(int64_t rows)
{
    return sizeof(int32_t) << voxen_slot_bits(rows);
}

static inline void voxen_clear_slots(const voxen_slots *slots)
{
    memset(slots->rows, VOXEN_NO_ROW, sizeof(int32_t) << slots->bits);
}

static inline bool voxen_same_coord(const int32_t *a, const int32_t *b, int32_t width)
{
    int32_t difference = 0;
    for (int32_t col = 0; col < width; col++)
        difference |= a[col] ^ b[col];
    return difference == 0;
}

static inline uint64_t voxen_first_slot(const voxen_slots *slots, uint64_t hash)
{
    return hash >> (64 - slots->bits);
}

/* The slot that holds `coord`, or the free one where it belongs. */
static inline int32_t *voxen_probe(const voxen_slots *slots, const int32_t *coord, uint64_t hash)
{
    const uint64_t last = (UINT64_C(1) << slots->bits) - 1;
    for (uint64_t slot = voxen_first_slot(slots, hash);; slot = (slot + 1) & last) {
        const int64_t row = slots->rows[slot];
        if (row == VOXEN_NO_ROW ||
            voxen_same_coord(slots->coords + row * slots->width, coord, slots->width))
            return &slots->rows[slot];
    }
}

static inline int32_t voxen_look_up(const voxen_slots *slots, const int32_t *coord)
{
    return *voxen_probe(slots, coord, voxen_hash(voxen_key(coord, slots->width)));
}

static inline uint64_t *voxen_filter_word(const voxen_index *index, uint64_t hash)
{
    return &index->filter[hash >> (64 - index->filter_bits)];
}

/* These take the bits below those of the largest filter's word number. */
static inline unsigned voxen_filter_bit(uint64_t hash, int which)
{
    return hash >> (22 + 6 * which) & 63;
}

static inline bool voxen_may_hold(const voxen_index *index, uint64_t key)
{
    const uint64_t hash = voxen_hash(key);
    const uint64_t word = *voxen_filter_word(index, hash);
    return word >> voxen_filter_bit(hash, 0) & word >> voxen_filter_bit(hash, 1) & 1;
}

/* The index of a fetched set, built on first use. */
voxen_status voxen_require_index(voxen_context *ctx, voxen_index *index, voxen_coord_set *set);

#endif
