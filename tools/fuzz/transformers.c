/* Orders, attention, and searches among points. */
#include "trial.h"

#include <math.h>

enum { AXES = 3, MOST_SEGMENTS = 5 };

/* So many products of the reference make a case. */
static const double pair_budget = 6e6;

/* Its own 3-D map, since the case's may have other axes. */
static voxen_manager *insert_in_space(trial *t, voxen_map **map, voxen_point_map **points)
{
    fuzz_case in_space = *t->item;
    const fuzz_case *item = t->item;
    in_space.dims = AXES;
    t->item = &in_space;
    const tensor sites = trial_upload(t, draw_coordinates(t, item->rows), VOXEN_I32);
    t->item = item;
    const int32_t stride = item->tensor_stride;
    const voxen_insert_options options = {sizeof options,
                                          .tensor_stride = {stride, stride, stride}};
    voxen_manager *manager = NULL;
    CALL(t, voxen_manager_create(t->ctx, &manager, AXES));
    CALL(t, voxen_map_insert(t->ctx, manager, map, points, &sites.matrix, &options));
    hold_map(t, *map);
    hold_point_map(t, *points);
    return manager;
}

/* Dense in every layout, as the calls need it. */
static tensor dense_integers(trial *t, values host, bool is_output)
{
    fuzz_case dense = *t->item;
    const fuzz_case *item = t->item;
    dense.layout = LAYOUT_DENSE;
    t->item = &dense;
    const tensor made = is_output ? trial_output(t, host.rows, host.cols, VOXEN_I32)
                                  : trial_upload(t, host, VOXEN_I32);
    t->item = item;
    return made;
}

static void record_order(trial *t, voxen_map *map, int64_t rows, const voxen_order_options *options)
{
    voxen_matrix order = {0}, starts = {0};
    tensor codes = dense_integers(t, (values){NULL, rows, 2}, true);
    CALL(t, voxen_map_order(t->ctx, map, &order, &starts, options));
    CALL(t, voxen_map_codes(t->ctx, map, &codes.matrix, options));
    trial_record_view(t, "order", &order, (tolerance){0});
    trial_record_view(t, "starts", &starts, (tolerance){0});
    trial_record(t, "codes", &codes, (tolerance){0});
}

voxen_map *fuzz_order(trial *t, voxen_map *map)
{
    const fuzz_case *item = t->item;
    voxen_map *fine = NULL, *coarse = NULL;
    voxen_point_map *points = NULL;
    voxen_manager_release(insert_in_space(t, &fine, &points));
    voxen_order_options options = {sizeof options, item->variant % 4,
                                   .points = item->bias ? points : NULL};
    record_order(t, fine, item->bias ? item->rows : trial_rows(t, fine), &options);

    const int32_t stride[AXES] = {item->stride, item->stride, item->stride + item->uneven};
    CALL(t, voxen_map_stride(t->ctx, &coarse, fine, stride));
    options =
        (voxen_order_options){sizeof options, options.curve, NULL, fine, item->variant / 4 % 2};
    record_order(t, hold_map(t, coarse), trial_rows(t, coarse), &options);
    return map;
}

/* Some segments are empty. */
static tensor draw_starts(trial *t, int64_t segments, int64_t rows)
{
    const values starts = trial_values(t, segments + 1, 1);
    for (int64_t i = 1; i <= segments; i++) {
        const double left = (double)rows - starts.data[i - 1];
        const double share = i == segments ? 1 : fmax(0, random_between(&t->random, -0.2, 1));
        starts.data[i] = starts.data[i - 1] + round(share * left);
    }
    return dense_integers(t, starts, false);
}

static tensor draw_permutation(trial *t, int64_t rows)
{
    const values order = trial_values(t, rows, 1);
    for (int64_t row = 0; row < rows; row++) {
        const int64_t place = random_below(&t->random, row + 1);
        order.data[row] = order.data[place];
        order.data[place] = (double)row;
    }
    return dense_integers(t, order, false);
}

/* A coarse grid gives many ties, and a few are far away or not finite. */
static tensor draw_positions(trial *t, int64_t rows, bool are_finite)
{
    const values positions = trial_values(t, rows, AXES);
    const double oddities[] = {1e6, -3e4, 1e30, NAN, INFINITY};
    for (int64_t i = 0; i < rows * AXES; i++) {
        const double value = random_between(&t->random, -4, 4);
        positions.data[i] = t->item->integers ? round(value) : value;
        if (!are_finite && t->item->uneven && random_chance(&t->random, 0.01))
            positions.data[i] = oddities[random_below(&t->random, COUNT_OF(oddities))];
    }
    return trial_upload(t, positions, VOXEN_F32);
}

/* Softmax's weights are rounded to the features' type, so errors follow the largest result, or
 * `least` where the terms cancel. */
static void record_softly(trial *t, const char *name, tensor *result, int64_t terms, double least)
{
    enum { ROUNDINGS = 4 };
    const int first = t->record_count;
    trial_record(t, name, result, (tolerance){terms + 1, true, .roundings = ROUNDINGS});
    for (int64_t i = 0; i < result->host.rows * result->host.cols; i++)
        least = fmax(least, fabs(result->host.data[i]));
    if (t->record_count > first)
        t->records[first].bound.magnitude = least;
}

voxen_map *fuzz_attention(trial *t, voxen_map *map)
{
    static const int32_t patch_sizes[] = {0, 0, 1, 7, 48, 64, 128, 200};
    const fuzz_case *item = t->item;
    const bool is_crossed = item->variant % 5 == 0, rotates = item->variant % 5 > 2;
    const int32_t heads = 1 + (item->groups + item->stride) % 4;
    int32_t width = item->channels < VOXEN_MAX_HEAD_WIDTH - 4 ? item->channels : 16;
    width = rotates ? (width + 5) / 6 * 6 : width;
    const int64_t cols = (int64_t)heads * width, segments = 1 + item->seed % MOST_SEGMENTS;
    const int64_t rows = (int64_t)fmin(item->rows, sqrt(pair_budget / (double)cols));
    const int64_t key_rows = is_crossed ? random_below(&t->random, 2 * rows + 1) : rows;

    const tensor inputs[] = {trial_features(t, rows, cols), trial_features(t, key_rows, cols),
                             trial_features(t, key_rows, cols)};
    const tensor starts = draw_starts(t, segments, rows), order = draw_permutation(t, rows);
    const tensor key_starts = draw_starts(t, segments, key_rows);
    const tensor positions = draw_positions(t, rows, true),
                 grad_out = trial_features(t, rows, cols);
    const voxen_attention attention = {
        sizeof attention,
        inputs[0].matrix,
        inputs[1].matrix,
        inputs[2].matrix,
        heads,
        .starts = &starts.matrix,
        .order = item->bias && !is_crossed ? &order.matrix : NULL,
        .patch_size = is_crossed ? 0 : patch_sizes[item->out_channels % COUNT_OF(patch_sizes)],
        .key_starts = is_crossed ? &key_starts.matrix : NULL,
        .positions = rotates ? &positions.matrix : NULL,
        .rotary_base = 100};
    tensor out = trial_output_like(t, &grad_out), gradients[COUNT_OF(inputs)];
    const tensor log_sums = trial_output(t, rows, heads, fuzz_wide_type(item));
    voxen_matrix wanted[COUNT_OF(inputs)];
    for (int i = 0; i < COUNT_OF(inputs); i++)
        wanted[i] = (gradients[i] = trial_output_like(t, &inputs[i])).matrix;
    CALL(t, voxen_attend(t->ctx, &out.matrix, &log_sums.matrix, &attention));
    CALL(t, voxen_attend_gradient(t->ctx, wanted, &grad_out.matrix, &out.matrix, &log_sums.matrix,
                                  &attention));

    const double largest = item->integers ? 2 : 1, cubed = largest * largest * largest;
    const int64_t terms = rows + key_rows + width;
    record_softly(t, "out", &out, terms, largest / 4);
    record_softly(t, "grad_queries", &gradients[0], terms, cubed / 2);
    record_softly(t, "grad_keys", &gradients[1], terms,
                  cubed / 2 * (is_crossed ? sqrt((double)rows + 1) : 1));
    record_softly(t, "grad_values", &gradients[2], terms, largest / 2);
    return map;
}

voxen_map *fuzz_search(trial *t, voxen_map *map)
{
    const fuzz_case *item = t->item;
    const int64_t items = 1 + item->seed % MOST_SEGMENTS, rows = item->rows;
    const int64_t asked =
        random_below(&t->random, 1 + (int64_t)fmin(2.0 * (double)rows + 3,
                                                   pair_budget / (4.0 * (double)rows + 1)));
    const tensor starts = draw_starts(t, items, rows), query_starts = draw_starts(t, items, asked);
    const voxen_point_batch points = {draw_positions(t, rows, false).matrix, starts.matrix};
    const voxen_point_batch queries = {draw_positions(t, asked, false).matrix, query_starts.matrix};
    const voxen_search_options options = {sizeof options, item->variant % 4, item->bias};
    const int64_t k = item->channels % 50;
    tensor found = trial_output(t, asked, k, VOXEN_I32);
    tensor distances = trial_upload(t, trial_values(t, asked, k), VOXEN_F32);
    CALL(t, voxen_find_neighbours(t->ctx, &found.matrix, &distances.matrix, &points, &queries,
                                  &options));
    trial_record(t, "neighbours", &found, (tolerance){0});
    trial_record(t, "distances", &distances, (tolerance){0});

    const values counts = trial_values(t, items + 1, 1);
    for (int64_t i = 1; i < starts.host.rows; i++) {
        const double size = starts.host.data[i] - starts.host.data[i - 1];
        counts.data[i] = counts.data[i - 1] +
                         fmin(round(size * random_between(&t->random, 0, 1.2)), (double)asked);
    }
    const tensor sample_starts = dense_integers(t, counts, false);
    tensor samples = dense_integers(t, (values){NULL, (int64_t)counts.data[items], 1}, true);
    CALL(t, voxen_sample_farthest(t->ctx, &samples.matrix, &sample_starts.matrix, &points));
    trial_record(t, "samples", &samples, (tolerance){0});
    return map;
}
