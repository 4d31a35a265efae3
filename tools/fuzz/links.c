/* The operators that follow a point map. */
#include "trial.h"

#include <math.h>

enum { LABELS = 2, IGNORE_LABEL = -100, MAX_DENSE_ELEMENTS = 1 << 17 };

typedef struct linked {
    voxen_point_map *point_map;
    int64_t points, voxels;
    tolerance bound;
} linked;

static linked record_links(trial *t, voxen_point_map *point_map)
{
    voxen_matrix unique = {0}, inverse = {0}, weights = {0}, starts = {0}, members = {0};
    hold_point_map(t, point_map);
    CALL(t, voxen_point_map_indices(t->ctx, point_map, &unique, &inverse));
    CALL(t, voxen_point_map_weights(t->ctx, point_map, &weights));
    CALL(t, voxen_point_map_members(t->ctx, point_map, &starts, &members));
    trial_record_view(t, "unique", &unique, (tolerance){0});
    trial_record_view(t, "inverse", &inverse, (tolerance){0});
    trial_record_view(t, "starts", &starts, (tolerance){0});
    trial_record_view(t, "members", &members, (tolerance){0});
    const tolerance bound = {members.rows + 1, weights.rows > 0,
                             .f32_weights = weights.rows > 0 && weights.dtype == VOXEN_F32};
    return (linked){point_map, inverse.rows, starts.rows > 0 ? starts.rows - 1 : 0, bound};
}

static void check_quantize(trial *t, linked links, voxen_reduction reduction)
{
    const fuzz_case *item = t->item;
    const tensor points = trial_input(t, links.points, item->channels, item->dtype,
                                      reduction >= VOXEN_REDUCE_MAX ? INPUT_SELECTOR : INPUT_TERM);
    const tensor grad_voxels = trial_features(t, links.voxels, item->channels);
    tensor voxels = trial_output_like(t, &grad_voxels), grad_points = trial_output_like(t, &points);
    CALL(t, voxen_quantize(t->ctx, links.point_map, &voxels.matrix, &points.matrix, reduction));
    CALL(t, voxen_quantize_gradient(t->ctx, links.point_map, &grad_points.matrix,
                                    &grad_voxels.matrix, &points.matrix, reduction));
    links.bound.inexact |= reduction == VOXEN_REDUCE_MEAN;
    trial_record(t, "voxels", &voxels,
                 reduction < VOXEN_REDUCE_FIRST ? links.bound : (tolerance){0});
    trial_record(t, "grad_points", &grad_points, links.bound);
    if (reduction != VOXEN_REDUCE_MAX_TIES)
        check_adjoint(t, &voxels, NULL, &grad_voxels, &points, &grad_points);
}

static void check_slice(trial *t, linked links)
{
    const tensor voxels = trial_features(t, links.voxels, t->item->channels);
    const tensor grad_points = trial_features(t, links.points, t->item->channels);
    tensor points = trial_output_like(t, &grad_points), grad_voxels = trial_output_like(t, &voxels);
    CALL(t, voxen_slice(t->ctx, links.point_map, &points.matrix, &voxels.matrix));
    CALL(t,
         voxen_slice_gradient(t->ctx, links.point_map, &grad_voxels.matrix, &grad_points.matrix));
    trial_record(t, "points", &points, links.bound);
    trial_record(t, "grad_voxels", &grad_voxels, links.bound);
    check_adjoint(t, &points, NULL, &grad_points, &voxels, &grad_voxels);
}

static void check_broadcast(trial *t, linked links)
{
    const fuzz_case *item = t->item;
    voxen_combination combination = item->variant % (VOXEN_COMBINE_CONCATENATE + 1);
    const bool joins = combination == VOXEN_COMBINE_CONCATENATE;
    const bool divides = combination == VOXEN_COMBINE_DIVIDE;
    if (t->role == ROLE_MAGNITUDE && combination == VOXEN_COMBINE_SUBTRACT)
        combination = VOXEN_COMBINE_ADD;
    const tensor points = trial_features(t, links.points, item->channels);
    const tensor voxels = trial_input(t, links.voxels, joins ? item->out_channels : item->channels,
                                      item->dtype, divides ? INPUT_DIVISOR : INPUT_TERM);
    const tensor grad_out =
        trial_features(t, links.points, item->channels + (joins ? item->out_channels : 0));
    tensor out = trial_output_like(t, &grad_out), grad_points = trial_output_like(t, &points);
    tensor grad_voxels = trial_output_like(t, &voxels);
    CALL(t, voxen_broadcast(t->ctx, links.point_map, &out.matrix, &points.matrix, &voxels.matrix,
                            combination));
    CALL(t,
         voxen_broadcast_gradient(t->ctx, links.point_map, &grad_points.matrix, &grad_voxels.matrix,
                                  &grad_out.matrix, &points.matrix, &voxels.matrix, combination));
    links.bound.inexact = divides;
    trial_record(t, "out", &out, (tolerance){2, .inexact = divides});
    trial_record(t, "grad_points", &grad_points, (tolerance){1, .inexact = divides});
    trial_record(t, "grad_voxels", &grad_voxels, links.bound);
    if (divides || combination == VOXEN_COMBINE_MULTIPLY)
        check_adjoint(t, &out, NULL, &grad_out, &points, &grad_points);
}

static linked batch_items(trial *t, voxen_map *map)
{
    voxen_matrix coordinates = {0};
    voxen_map *origin = NULL;
    voxen_point_map *point_map = NULL;
    CALL(t, voxen_map_coordinates(t->ctx, map, &coordinates));
    CALL(t, voxen_map_batches(t->ctx, t->manager, &origin, &point_map, &coordinates));
    trial_record_map(t, hold_map(t, origin));
    return record_links(t, point_map);
}

voxen_map *fuzz_global_pool(trial *t, voxen_map *map)
{
    check_quantize(t, batch_items(t, map), t->item->reduction);
    return map;
}

voxen_map *fuzz_broadcast(trial *t, voxen_map *map)
{
    const linked links = batch_items(t, map);
    check_broadcast(t, links);
    check_slice(t, links);
    return map;
}

/* Values are at most 2 and a deviation is at least 1/4, so a normalised value is at most 16. */
voxen_map *fuzz_instance_norm(trial *t, voxen_map *map)
{
    const double epsilon = 1.0 / 16, largest = 16;
    const linked links = batch_items(t, map);
    const int64_t channels = t->item->channels;
    const tensor in = trial_features(t, links.points, channels);
    const tensor grad_out = trial_features(t, links.points, channels);
    const tensor weight = trial_features(t, 1, channels), bias = trial_features(t, 1, channels);
    tensor out = trial_output_like(t, &in), grad_in = trial_output_like(t, &in);
    tensor grad_weight = trial_output_like(t, &weight), grad_bias = trial_output_like(t, &bias);
    CALL(t, voxen_instance_norm(t->ctx, links.point_map, &out.matrix, &in.matrix, &weight.matrix,
                                &bias.matrix, epsilon));
    CALL(t, voxen_instance_norm_gradient(t->ctx, links.point_map, &grad_in.matrix,
                                         &grad_weight.matrix, &grad_bias.matrix, &grad_out.matrix,
                                         &in.matrix, &weight.matrix, epsilon));
    const tolerance bound = {links.bound.terms, true, .magnitude = 2 * largest};
    trial_record(t, "out", &out, bound);
    trial_record(t, "grad_in", &grad_in, (tolerance){bound.terms, true, .magnitude = 8 * largest});
    trial_record(t, "grad_weight", &grad_weight,
                 (tolerance){bound.terms, true, .magnitude = 4 * (double)bound.terms});
    trial_record(t, "grad_bias", &grad_bias, links.bound);
    check_adjoint(t, &out, &bias, &grad_out, &weight, &grad_weight);
    return map;
}

static double voxel_size_of(const fuzz_case *item)
{
    static const double sizes[] = {1, 0.05, 0.25, 3};
    return sizes[item->variant % COUNT_OF(sizes)];
}

static tensor points_near(trial *t, voxen_map *map)
{
    return draw_points_near(t, trial_record_map(t, map), t->item->rows,
                            voxen_map_tensor_stride(map), voxel_size_of(t->item));
}

static voxen_map *insert_points(trial *t, linked *links, voxen_map *near, bool corners)
{
    const tensor points = points_near(t, near);
    voxen_insert_options options = {sizeof options, .snap = t->item->bias, .corners = corners};
    for (int axis = 0; axis < t->item->dims; axis++) {
        options.tensor_stride[axis] = t->item->stride;
        options.voxel_size[axis] = voxel_size_of(t->item);
    }
    voxen_map *map = NULL;
    voxen_point_map *point_map = NULL;
    CALL(t, voxen_map_insert(t->ctx, t->manager, &map, &point_map, &points.matrix, &options));
    trial_record_map(t, hold_map(t, map));
    *links = record_links(t, point_map);
    return map;
}

voxen_map *fuzz_quantize(trial *t, voxen_map *map)
{
    linked links;
    map = insert_points(t, &links, map, false);
    check_quantize(t, links, t->item->reduction);
    check_slice(t, links);
    const values classes = trial_values(t, links.points, 1);
    for (int64_t i = 0; i < links.points; i++)
        classes.data[i] = (double)random_below(&t->random, LABELS);
    const tensor labels = trial_upload(t, classes, VOXEN_I32);
    tensor agreed = trial_output(t, links.voxels, 1, VOXEN_I32);
    CALL(t, voxen_quantize_labels(t->ctx, links.point_map, &agreed.matrix, &labels.matrix,
                                  IGNORE_LABEL));
    trial_record(t, "labels", &agreed, (tolerance){0});
    return map;
}

voxen_map *fuzz_splat(trial *t, voxen_map *map)
{
    linked links;
    map = insert_points(t, &links, map, true);
    check_quantize(t, links, t->item->reduction);
    return map;
}

voxen_map *fuzz_interpolate(trial *t, voxen_map *map)
{
    const tensor points = points_near(t, map);
    voxen_locate_options options = {sizeof options, .placement = t->item->variant % 5 < 2
                                                                     ? t->item->variant % 5
                                                                     : VOXEN_PLACE_AT_CORNERS};
    for (int axis = 0; axis < t->item->dims; axis++)
        options.voxel_size[axis] = voxel_size_of(t->item);
    voxen_point_map *point_map = NULL;
    CALL(t, voxen_point_map_locate(t->ctx, &point_map, map, &points.matrix, &options));
    const linked links = record_links(t, point_map);
    check_slice(t, links);
    check_quantize(t, links, t->item->reduction);
    return map;
}

voxen_map *fuzz_spmm(trial *t, voxen_map *map)
{
    const int64_t size = t->item->rows;
    const int64_t counts[] = {1 + random_below(&t->random, size / t->item->size + 1),
                              1 + size / t->item->stride};
    tensor indices[COUNT_OF(counts)];
    for (int side = 0; side < COUNT_OF(counts); side++) {
        const values host = trial_values(t, size, 1);
        for (int64_t i = 0; i < size; i++)
            host.data[i] = (double)random_below(&t->random, counts[side]);
        indices[side] = trial_upload(t, host, VOXEN_I32);
    }
    const tensor weights = trial_features(t, size, 1);
    voxen_point_map *point_map = NULL;
    CALL(t,
         voxen_point_map_from_entries(t->ctx, &point_map, counts[0], counts[1], &indices[0].matrix,
                                      &indices[1].matrix, t->item->bias ? &weights.matrix : NULL));
    const linked links = {
        record_links(t, point_map).point_map, counts[1], counts[0], {.terms = size + 1}};
    check_quantize(t, links, t->item->reduction);
    check_slice(t, links);
    return map;
}

voxen_map *fuzz_prune(trial *t, voxen_map *map)
{
    const values keep = trial_values(t, trial_rows(t, map), 1);
    for (int64_t i = 0; i < keep.rows; i++)
        keep.data[i] = random_chance(&t->random, t->item->variant % 5 / 4.0);
    const tensor mask = trial_upload(t, keep, VOXEN_I32);
    voxen_map *pruned = NULL;
    voxen_point_map *point_map = NULL;
    CALL(t, voxen_map_prune(t->ctx, &pruned, &point_map, map, &mask.matrix));
    trial_record_map(t, hold_map(t, pruned));
    check_slice(t, record_links(t, point_map));
    return pruned;
}

voxen_map *fuzz_union(trial *t, voxen_map *map)
{
    const tensor sites = trial_upload(t, draw_coordinates(t, t->item->rows / 2), VOXEN_I32);
    voxen_map *maps[] = {map, NULL}, *united = NULL;
    voxen_point_map *point_maps[COUNT_OF(maps)] = {0};
    CALL(t, voxen_map_insert(t->ctx, t->manager, &maps[1], NULL, &sites.matrix, NULL));
    hold_map(t, maps[1]);
    CALL(t, voxen_map_union(t->ctx, &united, point_maps, maps, COUNT_OF(maps)));
    trial_record_map(t, hold_map(t, united));
    check_slice(t, record_links(t, point_maps[0]));
    check_broadcast(t, record_links(t, point_maps[1]));
    return united;
}

/* A dense matrix with empty cells becomes a map, which goes back into a grid of another step. */
voxen_map *fuzz_dense(trial *t, voxen_map *map)
{
    const fuzz_case *item = t->item;
    const double budget = fmin(4.0 * item->rows, (double)MAX_DENSE_ELEMENTS / item->channels);
    const int64_t side = (int64_t)pow(budget / 2, 1.0 / item->dims);
    voxen_grid grid = {sizeof grid, .batches = 2};
    int64_t cells = grid.batches;
    for (int axis = 0; axis < item->dims; axis++) {
        grid.size[axis] = (int32_t)(side - random_below(&t->random, side / 2 + 1));
        grid.origin[axis] = (int32_t)random_below(&t->random, 9) - 4;
        grid.step[axis] = item->tensor_stride;
        cells *= grid.size[axis];
    }
    const values occupied = trial_values(t, cells, item->channels);
    for (int64_t i = 0; i < cells; i++)
        if (random_chance(&t->random, 0.5))
            row_of(occupied, i)[random_below(&t->random, item->channels)] = i % 2 ? -1 : 0.5;
    const tensor dense = trial_upload(t, occupied, item->dtype);
    voxen_point_map *from_cells = NULL, *to_cells = NULL;
    map = NULL;
    CALL(t, voxen_map_from_grid(t->ctx, t->manager, &map, &from_cells, &grid,
                                item->bias ? &dense.matrix : NULL));
    trial_record_map(t, hold_map(t, map));
    check_slice(t, record_links(t, from_cells));

    grid.step[0] *= item->stride;
    grid.origin[0] += item->variant == 1; /* Then some rows are outside. */
    CALL(t, voxen_point_map_to_grid(t->ctx, &to_cells, map, &grid));
    check_quantize(t, record_links(t, to_cells), item->reduction);
    return map;
}
