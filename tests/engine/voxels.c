#include "engine/voxels.h"

#include "engine/model.h"
#include "harness/compare.h"
#include "harness/routes.h"

#include <inttypes.h>

static bool writes_voxels(voxel_operator job)
{
    return job == QUANTIZE || job == SLICE_GRADIENT;
}

voxels voxels_of(voxen_context *ctx, test_values points, voxen_dtype dtype)
{
    const voxen_matrix matrix = test_upload(ctx, points, dtype, TEST_DENSE);
    voxen_map *map = NULL;
    voxen_point_map *point_map = test_point_map(ctx, &map, &matrix, NULL);
    return (voxels){point_map, points.rows, test_map_rows(ctx, map)};
}

test_values voxels_run(voxen_context *ctx, const voxels *grid, voxel_operator job,
                       voxen_reduction reduction, const voxen_matrix *in, test_layout layout)
{
    const voxen_matrix out = test_output(ctx, writes_voxels(job) ? grid->rows : grid->points,
                                         in->cols, in->dtype, layout);
    if (job == QUANTIZE)
        EXPECT_OK(ctx, voxen_quantize(ctx, grid->point_map, &out, in, reduction));
    else if (job == QUANTIZE_GRADIENT)
        EXPECT_OK(ctx, voxen_quantize_gradient(ctx, grid->point_map, &out, in, NULL, reduction));
    else if (job == SLICE)
        EXPECT_OK(ctx, voxen_slice(ctx, grid->point_map, &out, in));
    else
        EXPECT_OK(ctx, voxen_slice_gradient(ctx, grid->point_map, &out, in));
    return test_download(ctx, &out);
}

static test_values solve(const model_set *set, bool to_voxels, voxen_reduction reduction,
                         test_values in)
{
    const test_values out = test_zeros(to_voxels ? set->unique.rows : set->inverse.rows, in.cols);
    const test_values counts = test_zeros(set->unique.rows, 1);
    for (int64_t point = 0; point < set->inverse.rows; point++) {
        const int64_t voxel = (int64_t)set->inverse.data[point];
        if (++counts.data[voxel] > 1 && reduction == VOXEN_REDUCE_FIRST)
            continue;
        for (int64_t col = 0; col < in.cols; col++)
            test_row(out, to_voxels ? voxel : point)[col] +=
                test_row(in, to_voxels ? point : voxel)[col];
    }
    for (int64_t row = 0; reduction == VOXEN_REDUCE_MEAN && row < out.rows; row++)
        for (int64_t col = 0; col < in.cols; col++)
            test_row(out, row)[col] /=
                counts.data[to_voxels ? row : (int64_t)set->inverse.data[row]];
    return out;
}

static const struct {
    const char *name;
    voxel_operator job;
    voxen_reduction reduction;
} operators[] = {
    {"mean", QUANTIZE, VOXEN_REDUCE_MEAN},
    {"sum", QUANTIZE, VOXEN_REDUCE_SUM},
    {"first", QUANTIZE, VOXEN_REDUCE_FIRST},
    {"gradient of mean", QUANTIZE_GRADIENT, VOXEN_REDUCE_MEAN},
    {"gradient of sum", QUANTIZE_GRADIENT, VOXEN_REDUCE_SUM},
    {"gradient of first", QUANTIZE_GRADIENT, VOXEN_REDUCE_FIRST},
    {"slice", SLICE, VOXEN_REDUCE_SUM},
    {"gradient of slice", SLICE_GRADIENT, VOXEN_REDUCE_SUM},
};

/* cuSPARSE may leave other cases to the library's own kernel. */
static bool must_serve(voxen_route route, voxen_reduction reduction, const voxen_matrix *in,
                       test_layout layout)
{
    return route != VOXEN_ROUTE_SEGMENT_CUSPARSE ||
           (reduction != VOXEN_REDUCE_FIRST && in->dtype == VOXEN_F32 && layout == TEST_DENSE);
}

void voxels_check_all(voxen_context *ctx, const char *name, test_values points, int64_t channels,
                      test_layout layout)
{
    const test_scope outer = test_scope_open();
    const test_routes routes = test_routes_of(ctx, TEST_SEGMENTS);
    const model_set set = model_insert(points);
    const voxels grid = voxels_of(ctx, points, VOXEN_I32);
    test_random random = {(uint64_t)channels};
    for (int i = 0; i < COUNT_OF(operators); i++) {
        const voxel_operator job = operators[i].job;
        const voxen_reduction reduction = operators[i].reduction;
        /* Sums of these integers are exact, which leaves only the division to round. */
        const test_values values = test_random_integers(
            &random, writes_voxels(job) ? points.rows : set.unique.rows, channels, -7, 9);
        const test_values want = solve(&set, writes_voxels(job), reduction, values);
        const test_values magnitude = test_absolute(want);
        for (int variant = 0; variant < routes.count * TEST_FLOAT_TYPE_COUNT; variant++) {
            const voxen_dtype dtype = test_float_types[variant % TEST_FLOAT_TYPE_COUNT];
            const voxen_route route = routes.items[variant / TEST_FLOAT_TYPE_COUNT];
            test_case("%s, %" PRId64 " points, %" PRId64 " channels, %s, %s, %s, %s", name,
                      points.rows, channels, test_layout_name(layout), operators[i].name,
                      voxen_dtype_name(dtype), test_route_name(route));
            const test_scope scope = test_scope_open();
            const voxen_matrix in = test_upload(ctx, values, dtype, layout);
            test_use_route(ctx, route);
            EXPECT_SUMS("out", voxels_run(ctx, &grid, job, reduction, &in, layout), want, magnitude,
                        1, dtype);
            if (writes_voxels(job) && points.rows * channels > 0 &&
                must_serve(route, reduction, &in, layout))
                test_expect_route(ctx, TEST_SEGMENTS, route);
            test_scope_close(scope);
        }
    }
    voxen_context_reset_routes(ctx);
    test_scope_close(outer);
}
