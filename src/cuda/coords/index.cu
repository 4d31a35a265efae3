/* The general hash table of a set, and queries on it. */
#include "cuda/coords/coords.cuh"
#include "cuda/toolkit/numbers.cuh"

namespace voxen {
namespace {

/* The rows are distinct, so any empty slot on the way will do. */
__global__ void index_rows(uint32_t *index, const int32_t *coords, int32_t rows, int dims,
                           const voxen_set_summary *summary)
{
    await_earlier_kernels();
    const int64_t row = thread_index();
    if (row >= summary->rows)
        return;
    const uint32_t slots = voxen_index_slots(rows);
    const uint64_t hash = hash_of(Coord<ANY_WIDTH>::load(coords, row, dims));
    const uint32_t entry = ((uint32_t)hash & hash_bits(rows)) | (uint32_t)row;
    uint32_t slot = home_slot(hash, slots);
    while (atomicCAS(&index[slot], EMPTY_SLOT, entry) != EMPTY_SLOT)
        slot = next_slot(slot, slots);
}

__global__ void find_rows(Rows found, Rows query, int64_t count, const uint32_t *index,
                          const int32_t *coords, int32_t rows, int dims)
{
    await_earlier_kernels();
    for (int64_t i = thread_index(); i < count; i += thread_count()) {
        const auto wanted = Coord<ANY_WIDTH>::load(query.at<int32_t>(i, 0), 0, dims);
        *found.at<int32_t>(i, 0) = find_row(index, coords, rows, dims, wanted);
    }
}

} // namespace
} // namespace voxen

using namespace voxen;

voxen_status voxen_cuda_require_index(voxen_context *ctx, voxen_coord_set *set)
{
    if (set->index.data)
        return VOXEN_OK;
    const int32_t rows = set->host.rows;
    const size_t bytes = voxen_index_slots(rows) * sizeof(uint32_t);
    VOXEN_TRY(voxen_buffer_allocate(ctx, &set->index, bytes, "a coordinate index"));
    voxen_status status = voxen_cuda_runtime.fill(ctx, set->index.data, 0xff, bytes, bytes, 1);
    if (status == VOXEN_OK)
        status = launch(ctx, "index coordinates", index_rows, threads_for(rows),
                        static_cast<uint32_t *>(set->index.data), set->coords, rows, set->dims,
                        set->summary);
    if (status != VOXEN_OK)
        voxen_buffer_free(&set->index);
    return status;
}

voxen_status voxen_cuda_find(voxen_context *ctx, voxen_coord_set *set, const voxen_matrix *rows,
                             const voxen_matrix *query)
{
    VOXEN_TRY(voxen_cuda_require_index(ctx, set));
    return launch(ctx, "look up coordinates", find_rows, striding_over(ctx, query->rows), rows,
                  query, query->rows, static_cast<const uint32_t *>(set->index.data), set->coords,
                  set->host.rows, set->dims);
}
