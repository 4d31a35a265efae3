/* Vectors of reals. Everything that depends on the instruction set's intrinsics is here. */
#ifndef VOXEN_CPU_KERNELS_VECTOR_H
#define VOXEN_CPU_KERNELS_VECTOR_H

#include "core/dtype.h"
#include "cpu/kernels.h"

#include <math.h>
#include <string.h>

#if defined(KERNELS_AVX512)
#include <immintrin.h>
#define VECTOR_BYTES 64
#elif defined(KERNELS_AVX2)
#include <immintrin.h>
#define VECTOR_BYTES 32
#elif defined(KERNELS_NEON)
#include <arm_neon.h>
#define VECTOR_BYTES 16
#else
#define VECTOR_BYTES 16
#endif

#define LANES (VECTOR_BYTES / (KERNELS_BITS / 8))
#define INLINE static inline __attribute__((always_inline))
#define OUT_OF_LINE static __attribute__((noinline))
#define UNROLLED _Pragma("GCC unroll 16")

#if KERNELS_BITS == 64
#define REAL_DTYPE VOXEN_F64
typedef double real;
typedef int64_t real_bits;
#else
#define REAL_DTYPE VOXEN_F32
typedef float real;
typedef int32_t real_bits;
#endif

typedef real vec __attribute__((vector_size(VECTOR_BYTES)));
typedef real_bits vec_bits __attribute__((vector_size(VECTOR_BYTES)));
typedef float vec_f32 __attribute__((vector_size(LANES * sizeof(float))));
typedef uint32_t vec_u32 __attribute__((vector_size(LANES * sizeof(uint32_t))));
typedef uint16_t vec_u16 __attribute__((vector_size(LANES * sizeof(uint16_t))));

/* Arithmetic. */

INLINE vec splat(real value)
{
    return value - (vec){0};
}

/* Lanes of `a` where a comparison held, else of `b`. */
INLINE vec choose(vec_bits holds, vec a, vec b)
{
    return (vec)((holds & (vec_bits)a) | (~holds & (vec_bits)b));
}

INLINE vec where_positive(vec gate, vec value)
{
    return choose(gate > 0, value, splat(0));
}

INLINE vec multiply_add(vec a, vec b, vec c)
{
#if defined(KERNELS_AVX512) && KERNELS_BITS == 32
    return _mm512_fmadd_ps(a, b, c);
#elif defined(KERNELS_AVX512)
    return _mm512_fmadd_pd(a, b, c);
#elif defined(KERNELS_AVX2) && KERNELS_BITS == 32
    return _mm256_fmadd_ps(a, b, c);
#elif defined(KERNELS_AVX2)
    return _mm256_fmadd_pd(a, b, c);
#elif defined(KERNELS_NEON) && KERNELS_BITS == 32
    return vfmaq_f32(c, a, b);
#elif defined(KERNELS_NEON)
    return vfmaq_f64(c, a, b);
#else
    return a * b + c;
#endif
}

INLINE vec square_root(vec x)
{
#if defined(KERNELS_AVX512) && KERNELS_BITS == 32
    return _mm512_sqrt_ps(x);
#elif defined(KERNELS_AVX2) && KERNELS_BITS == 32
    return _mm256_sqrt_ps(x);
#elif defined(KERNELS_NEON) && KERNELS_BITS == 32
    return vsqrtq_f32(x);
#elif defined(KERNELS_NEON)
    return vsqrtq_f64(x);
#else
    for (int lane = 0; lane < LANES; lane++)
        x[lane] = (real)sqrt((double)x[lane]);
    return x;
#endif
}

INLINE real sum_of_lanes(vec x)
{
#if defined(KERNELS_AVX512) && KERNELS_BITS == 32
    return _mm512_reduce_add_ps(x);
#elif defined(KERNELS_NEON) && KERNELS_BITS == 32
    return vaddvq_f32(x);
#else
    real sum = x[0];
    for (int lane = 1; lane < LANES; lane++)
        sum += x[lane];
    return sum;
#endif
}

/* No lane may be NaN. */
INLINE real largest_lane(vec x)
{
#if defined(KERNELS_AVX512) && KERNELS_BITS == 32
    return _mm512_reduce_max_ps(x);
#elif defined(KERNELS_NEON) && KERNELS_BITS == 32
    return vmaxvq_f32(x);
#else
    real largest = x[0];
    for (int lane = 1; lane < LANES; lane++)
        largest = x[lane] > largest ? x[lane] : largest;
    return largest;
#endif
}

INLINE vec_bits lane_numbers(void)
{
    vec_bits numbers = {0};
    UNROLLED
    for (int lane = 0; lane < LANES; lane++)
        numbers[lane] = lane;
    return numbers;
}

/* Memory. Nothing beyond the elements asked for is touched. */

INLINE vec load(const real *from)
{
    vec value;
    memcpy(&value, from, sizeof value);
    return value;
}

INLINE void store(real *to, vec value)
{
    memcpy(to, &value, sizeof value);
}

#ifdef KERNELS_AVX2
INLINE __m256i first_words(int64_t count)
{
    return _mm256_cmpgt_epi32(_mm256_set1_epi32((int)count),
                              _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}
#endif

/* Fills a vector of LANES elements of `size` bytes from at most `count` of them, then with zeros.
 */
INLINE void load_elements(void *vector, const void *from, int64_t count, size_t size)
{
    if (count >= LANES) {
        memcpy(vector, from, LANES * size);
        return;
    }
    const size_t bytes = (size_t)count * size;
#if defined(KERNELS_AVX512)
    const __m512i part = _mm512_maskz_loadu_epi8((UINT64_C(1) << bytes) - 1, from);
    memcpy(vector, &part, LANES * size);
#else
#if defined(KERNELS_AVX2)
    if (size >= sizeof(int)) {
        const __m256i part = _mm256_maskload_epi32(from, first_words((int)(bytes / sizeof(int))));
        memcpy(vector, &part, LANES * size);
        return;
    }
#endif
    char padded[VECTOR_BYTES] = {0};
    memcpy(padded, from, bytes);
    memcpy(vector, padded, LANES * size);
#endif
}

INLINE void store_elements(void *to, const void *vector, int64_t count, size_t size)
{
    if (count >= LANES) {
        memcpy(to, vector, LANES * size);
        return;
    }
    const size_t bytes = (size_t)count * size;
#if defined(KERNELS_AVX512)
    __m512i part = _mm512_setzero_si512();
    memcpy(&part, vector, LANES * size);
    _mm512_mask_storeu_epi8(to, (UINT64_C(1) << bytes) - 1, part);
#else
    char whole[VECTOR_BYTES];
    memcpy(whole, vector, LANES * size);
    memcpy(to, whole, bytes);
#endif
}

/* The 16-bit types. */

INLINE vec_f32 from_f16(vec_u16 bits)
{
#if LANES == 16
    return _mm512_cvtph_ps((__m256i)bits);
#elif LANES == 8
    return _mm256_cvtph_ps((__m128i)bits);
#elif defined(KERNELS_AVX2)
    return _mm_cvtph_ps(_mm_cvtsi64_si128((long long)bits));
#elif defined(KERNELS_NEON) && KERNELS_BITS == 32
    return vcvt_f32_f16(vreinterpret_f16_u16(bits));
#else
    vec_f32 value = {0};
    for (int lane = 0; lane < LANES; lane++)
        value[lane] = voxen_f16_to_float(bits[lane]);
    return value;
#endif
}

INLINE vec_u16 to_f16(vec value)
{
#if KERNELS_BITS == 32 && LANES == 16
    return (vec_u16)_mm512_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT);
#elif KERNELS_BITS == 32 && LANES == 8
    return (vec_u16)_mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT);
#elif KERNELS_BITS == 32 && defined(KERNELS_NEON)
    return vreinterpret_u16_f16(vcvt_f16_f32(value));
#else
    vec_u16 bits = {0};
    for (int lane = 0; lane < LANES; lane++)
        bits[lane] = voxen_f16_from_double(value[lane]);
    return bits;
#endif
}

INLINE vec_f32 from_bf16(vec_u16 bits)
{
#if defined(KERNELS_NEON) && KERNELS_BITS == 32
    return (vec_f32)vshll_n_u16(bits, 16);
#else
    return (vec_f32)(__builtin_convertvector(bits, vec_u32) << 16);
#endif
}

INLINE vec_u16 to_bf16(vec value)
{
#if KERNELS_BITS == 32
    enum { BELOW_HALF = 0x7fff, QUIET = 0x400000, MAGNITUDE = 0x7fffffff, INFINITE = 0x7f800000 };
    const vec_u32 bits = (vec_u32)value;
    const vec_u32 to_even = bits + BELOW_HALF + (bits >> 16 & 1);
    const vec_bits is_nan = ((vec_bits)bits & MAGNITUDE) > INFINITE;
    const vec_u32 rounded = (vec_u32)choose(is_nan, (vec)(bits | QUIET), (vec)to_even);
    return __builtin_convertvector(rounded >> 16, vec_u16);
#else
    vec_u16 bits = {0};
    for (int lane = 0; lane < LANES; lane++)
        bits[lane] = voxen_bf16_from_double(value[lane]);
    return bits;
#endif
}

OUT_OF_LINE vec read_16_bits(const uint16_t *from, voxen_dtype dtype, int64_t count)
{
    vec_u16 bits;
    load_elements(&bits, from, count, sizeof *from);
    return __builtin_convertvector(dtype == VOXEN_F16 ? from_f16(bits) : from_bf16(bits), vec);
}

OUT_OF_LINE void write_16_bits(uint16_t *to, voxen_dtype dtype, int64_t count, vec value)
{
    const vec_u16 bits = dtype == VOXEN_F16 ? to_f16(value) : to_bf16(value);
    store_elements(to, &bits, count, sizeof *to);
}

/* A run of elements of any floating-point type that is no wider than real. */
typedef struct run {
    void *data;
    voxen_dtype dtype;
    int64_t length;
} run;

INLINE run run_of(const void *data, voxen_dtype dtype, int64_t length)
{
    return (run){(void *)data, dtype, length};
}

/* An absent matrix gives a run without data. */
INLINE run row_of(const voxen_matrix *matrix, int64_t row)
{
    if (!matrix)
        return run_of(NULL, REAL_DTYPE, 0);
    return run_of(voxen_element(matrix->data, matrix->dtype, row * matrix->stride), matrix->dtype,
                  matrix->cols);
}

/* The vector that starts at element `at`, with zeros beyond the run's end. */
INLINE vec get(run from, int64_t at)
{
    const int64_t count = from.length - at;
    if (__builtin_expect(from.dtype == VOXEN_F32, 1)) {
        vec_f32 value;
        load_elements(&value, (const float *)from.data + at, count, sizeof(float));
        return __builtin_convertvector(value, vec);
    }
    if (from.dtype == REAL_DTYPE) {
        vec value;
        load_elements(&value, (const real *)from.data + at, count, sizeof(real));
        return value;
    }
    return read_16_bits((const uint16_t *)from.data + at, from.dtype, count);
}

INLINE void put(run to, int64_t at, vec value)
{
    const int64_t count = to.length - at;
    if (__builtin_expect(to.dtype == VOXEN_F32, 1)) {
        const vec_f32 rounded = __builtin_convertvector(value, vec_f32);
        store_elements((float *)to.data + at, &rounded, count, sizeof(float));
    } else if (to.dtype == REAL_DTYPE) {
        store_elements((real *)to.data + at, &value, count, sizeof(real));
    } else {
        write_16_bits((uint16_t *)to.data + at, to.dtype, count, value);
    }
}

#endif
