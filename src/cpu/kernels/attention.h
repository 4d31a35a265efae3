/* Attention for one tile of one head. Each lane has one of the tile's places, and the places that
 * they meet go by in steps, one value at a time. */
#ifndef VOXEN_CPU_KERNELS_ATTENTION_H
#define VOXEN_CPU_KERNELS_ATTENTION_H

#include "cpu/kernels/logits.h"

enum { TILE_VECTORS = 2, ATTENTION_TILE = TILE_VECTORS * LANES, STEP_PLACES = 64, AT_ONCE = 4 };

/* One value for each place of a tile. */
typedef struct across {
    vec of[TILE_VECTORS];
} across;

#define FOR_VECTORS(v) UNROLLED for (int(v) = 0; (v) < TILE_VECTORS; (v)++)

/* The rows of one head. */
typedef struct head_rows {
    real *data;
    int64_t width;
} head_rows;

INLINE head_rows rows_of_head(const voxen_laid_heads *heads, void *data, int side, int32_t head,
                              int64_t width)
{
    return (head_rows){(real *)data + head * heads->job->inputs[side].rows * width, width};
}

INLINE head_rows input_head(const voxen_laid_heads *heads, int input, int32_t head)
{
    return rows_of_head(heads, heads->inputs[input], input, head, heads->width);
}

/* Lanes beyond the tile get zeros. */
static void read_tile(across *to, head_rows from, const voxen_patch_tile *tile)
{
    memset(to, 0, (size_t)from.width * sizeof *to);
    for (int64_t place = 0; place < tile->end - tile->first; place++)
        for (int64_t i = 0; i < from.width; i++)
            to[i].of[place / LANES][place % LANES] =
                from.data[(tile->first + place) * from.width + i];
}

static void write_tile(head_rows to, const across *from, const voxen_patch_tile *tile, real factor)
{
    for (int64_t place = 0; place < tile->end - tile->first; place++)
        for (int64_t i = 0; i < to.width; i++)
            to.data[(tile->first + place) * to.width + i] =
                factor * from[i].of[place / LANES][place % LANES];
}

/* sums[j] += the sum over k of left[k] * right[j * j_step + k * k_step], for COUNT values of j. */
INLINE void add_few_products(across *sums, const int count, const across *left, int64_t depth,
                             const real *right, int64_t j_step, int64_t k_step)
{
    across own[AT_ONCE] = {0};
    for (int64_t k = 0; k < depth; k++) {
        UNROLLED
        for (int j = 0; j < count; j++) {
            const vec factor = splat(right[j * j_step + k * k_step]);
            FOR_VECTORS (v)
                own[j].of[v] = multiply_add(left[k].of[v], factor, own[j].of[v]);
        }
    }
    UNROLLED
    for (int j = 0; j < count; j++)
        FOR_VECTORS (v)
            sums[j].of[v] += own[j].of[v];
}

OUT_OF_LINE void add_products(across *sums, int64_t count, const across *left, int64_t depth,
                              const real *right, int64_t j_step, int64_t k_step)
{
    int64_t j = 0;
    for (; j + AT_ONCE <= count; j += AT_ONCE)
        add_few_products(sums + j, AT_ONCE, left, depth, right + j * j_step, j_step, k_step);
    for (; j < count; j++)
        add_few_products(sums + j, 1, left, depth, right + j * j_step, j_step, k_step);
}

/* The dot products of the tile's rows with those of a step. */
INLINE void project(across *products, const across *own, head_rows other, voxen_span step)
{
    memset(products, 0, (size_t)(step.end - step.begin) * sizeof *products);
    add_products(products, step.end - step.begin, own, other.width,
                 other.data + step.begin * other.width, other.width, 1);
}

/* Adds the rows of a step, by their weights. */
INLINE void add_weighted(across *sums, const across *weights, head_rows other, voxen_span step)
{
    add_products(sums, other.width, weights, step.end - step.begin,
                 other.data + step.begin * other.width, 1, other.width);
}

INLINE voxen_span step_at(const voxen_patch_tile *tile, int64_t first)
{
    return (voxen_span){first, voxen_min(first + STEP_PLACES, tile->other_end)};
}

/* Turns a step's scores into weights beside the largest score so far. Returns the factor that
 * brings earlier weights in line. */
INLINE vec weigh_step(across *scores, int64_t count, int v, real scale, vec *largest, vec *total)
{
    const vec before = *largest;
    for (int64_t j = 0; j < count; j++)
        *largest = choose(scores[j].of[v] > *largest, scores[j].of[v], *largest);
    const vec factor = exponential((before - *largest) * scale);
    vec sum = splat(0);
    for (int64_t j = 0; j < count; j++)
        sum += scores[j].of[v] = exponential((scores[j].of[v] - *largest) * scale);
    *total = multiply_add(*total, factor, sum);
    return factor;
}

static void attend(const voxen_laid_heads *heads, int32_t head, const voxen_patch_tile *tile)
{
    const int64_t width = heads->width;
    const real scale = (real)heads->job->scale;
    across queries[VOXEN_MAX_HEAD_WIDTH], sums[VOXEN_MAX_HEAD_WIDTH], scores[STEP_PLACES];
    across largest, total = {0}, log_sums = {0};
    read_tile(queries, input_head(heads, VOXEN_QUERIES, head), tile);
    memset(sums, 0, (size_t)width * sizeof *sums);
    FOR_VECTORS (v)
        largest.of[v] = splat(-INFINITY);
    for (int64_t first = tile->other_first; first < tile->other_end; first += STEP_PLACES) {
        const voxen_span step = step_at(tile, first);
        project(scores, queries, input_head(heads, VOXEN_KEYS, head), step);
        FOR_VECTORS (v) {
            const vec factor =
                weigh_step(scores, step.end - first, v, scale, &largest.of[v], &total.of[v]);
            for (int64_t i = 0; i < width; i++)
                sums[i].of[v] *= factor;
        }
        add_weighted(sums, scores, input_head(heads, VOXEN_VALUES, head), step);
    }
    for (int v = 0; v < TILE_VECTORS && tile->other_first < tile->other_end; v++) {
        for (int64_t i = 0; i < width; i++)
            sums[i].of[v] /= total.of[v];
        for (int lane = 0; heads->log_sums && lane < LANES; lane++)
            log_sums.of[v][lane] =
                largest.of[v][lane] * scale + (real)log((double)total.of[v][lane]);
    }
    write_tile(rows_of_head(heads, heads->out, VOXEN_QUERIES, head, width), sums, tile, 1);
    if (heads->log_sums)
        write_tile(rows_of_head(heads, heads->log_sums, VOXEN_QUERIES, head, 1), &log_sums, tile,
                   1);
}

/* A slope is the gradient of a weight. Their mean by weight follows from the result. */
static void differentiate_queries(const voxen_laid_heads *heads, int32_t head,
                                  const voxen_patch_tile *tile)
{
    const int64_t width = heads->width;
    const real scale = (real)heads->job->scale;
    across queries[VOXEN_MAX_HEAD_WIDTH], given[VOXEN_MAX_HEAD_WIDTH], sums[VOXEN_MAX_HEAD_WIDTH];
    across scores[STEP_PLACES], slopes[STEP_PLACES], log_sums, mean = {0};
    read_tile(queries, input_head(heads, VOXEN_QUERIES, head), tile);
    read_tile(given, rows_of_head(heads, heads->grad_out, VOXEN_QUERIES, head, width), tile);
    read_tile(&log_sums, rows_of_head(heads, heads->log_sums, VOXEN_QUERIES, head, 1), tile);
    read_tile(sums, rows_of_head(heads, heads->out, VOXEN_QUERIES, head, width), tile);
    for (int64_t i = 0; i < width; i++)
        FOR_VECTORS (v)
            mean.of[v] = multiply_add(given[i].of[v], sums[i].of[v], mean.of[v]);
    write_tile(rows_of_head(heads, heads->mean_slopes, VOXEN_QUERIES, head, 1), &mean, tile, 1);

    memset(sums, 0, (size_t)width * sizeof *sums);
    for (int64_t first = tile->other_first; first < tile->other_end; first += STEP_PLACES) {
        const voxen_span step = step_at(tile, first);
        project(scores, queries, input_head(heads, VOXEN_KEYS, head), step);
        project(slopes, given, input_head(heads, VOXEN_VALUES, head), step);
        for (int64_t j = 0; j < step.end - first; j++)
            FOR_VECTORS (v)
                slopes[j].of[v] = exponential(scores[j].of[v] * scale - log_sums.of[v]) *
                                  (slopes[j].of[v] - mean.of[v]);
        add_weighted(sums, slopes, input_head(heads, VOXEN_KEYS, head), step);
    }
    write_tile(rows_of_head(heads, heads->gradients[VOXEN_QUERIES], VOXEN_QUERIES, head, width),
               sums, tile, scale);
}

static void differentiate_keys(const voxen_laid_heads *heads, int32_t head,
                               const voxen_patch_tile *tile)
{
    const int64_t width = heads->width;
    const real scale = (real)heads->job->scale;
    const head_rows given = rows_of_head(heads, heads->grad_out, VOXEN_QUERIES, head, width);
    const real *log_sums = rows_of_head(heads, heads->log_sums, VOXEN_QUERIES, head, 1).data;
    const real *means = rows_of_head(heads, heads->mean_slopes, VOXEN_QUERIES, head, 1).data;
    across keys[VOXEN_MAX_HEAD_WIDTH], values[VOXEN_MAX_HEAD_WIDTH];
    across key_sums[VOXEN_MAX_HEAD_WIDTH], value_sums[VOXEN_MAX_HEAD_WIDTH];
    across weights[STEP_PLACES], slopes[STEP_PLACES];
    read_tile(keys, input_head(heads, VOXEN_KEYS, head), tile);
    read_tile(values, input_head(heads, VOXEN_VALUES, head), tile);
    memset(key_sums, 0, (size_t)width * sizeof *key_sums);
    memset(value_sums, 0, (size_t)width * sizeof *value_sums);
    for (int64_t first = tile->other_first; first < tile->other_end; first += STEP_PLACES) {
        const voxen_span step = step_at(tile, first);
        project(weights, keys, input_head(heads, VOXEN_QUERIES, head), step);
        project(slopes, values, given, step);
        for (int64_t j = 0; j < step.end - first; j++) {
            const int32_t unseen = first + j < tile->patch_end ? 0 : tile->lent_first - tile->first;
            FOR_VECTORS (v) {
                const vec exponent = weights[j].of[v] * scale - log_sums[first + j];
                const vec_bits is_seen = lane_numbers() + (real_bits)v * LANES >= unseen;
                weights[j].of[v] = exponential(choose(is_seen, exponent, splat(-INFINITY)));
                slopes[j].of[v] = weights[j].of[v] * (slopes[j].of[v] - means[first + j]);
            }
        }
        add_weighted(value_sums, weights, given, step);
        add_weighted(key_sums, slopes, input_head(heads, VOXEN_QUERIES, head), step);
    }
    write_tile(rows_of_head(heads, heads->gradients[VOXEN_KEYS], VOXEN_KEYS, head, width), key_sums,
               tile, scale);
    write_tile(rows_of_head(heads, heads->gradients[VOXEN_VALUES], VOXEN_KEYS, head, width),
               value_sums, tile, 1);
}

static void rotate_head(void *head, const double *cosines, const double *sines, int32_t pairs)
{
    for (int64_t axis = 0; axis < VOXEN_ROTARY_AXES; axis++) {
        real *x = (real *)head + 2 * axis * pairs, *y = x + pairs;
        for (int32_t i = 0; i < pairs; i++) {
            const double old = x[i], cosine = *cosines++, sine = *sines++;
            x[i] = (real)(old * cosine - y[i] * sine);
            y[i] = (real)(old * sine + y[i] * cosine);
        }
    }
}

#endif
