/* What lists say without their features: lengths, first entries and shared labels. */
#include "cuda/rows/lists.cuh"

namespace voxen {
namespace {

__global__ void survey(int32_t *marks, const __grid_constant__ voxen_lists lists, bool first_tags)
{
    await_earlier_kernels();
    if (thread_index() >= lists.count)
        return;
    const List list(lists, thread_index());
    int32_t present = 0, first_tag = -1;
    if (lists.form == VOXEN_LISTS_SORTED && !first_tags)
        present = list.length;
    else
        for (int32_t place = 0; place < list.length && !(first_tags && present); place++)
            if (const Entry entry = list.at(place, list.length); entry.row >= 0 && present++ == 0)
                first_tag = list.tag(place, entry);
    marks[thread_index()] = first_tags ? first_tag : present;
}

__global__ void agree(Rows out, Rows in, const __grid_constant__ voxen_lists lists,
                      int32_t otherwise)
{
    await_earlier_kernels();
    if (thread_index() >= lists.count)
        return;
    const List list(lists, thread_index());
    const auto label_at = [&](int32_t place) {
        return *in.at<int32_t>(list.at(place, list.length).row, 0);
    };
    int32_t label = list.length > 0 ? label_at(0) : otherwise;
    for (int32_t place = 1; place < list.length && label != otherwise; place++)
        label = label_at(place) == label ? label : otherwise;
    *out.at<int32_t>(thread_index(), 0) = label;
}

} // namespace
} // namespace voxen

using namespace voxen;

voxen_status voxen_cuda_survey_lists(voxen_context *ctx, int32_t *marks, const voxen_lists *lists,
                                     bool first_tags)
{
    return launch(ctx, "measure lists", survey, threads_for(lists->count), marks, *lists,
                  first_tags);
}

voxen_status voxen_cuda_agree_labels(voxen_context *ctx, const voxen_matrix *out,
                                     const voxen_matrix *in, const voxen_lists *lists,
                                     int32_t otherwise)
{
    return launch(ctx, "quantize labels", agree, threads_for(lists->count), out, in, *lists,
                  otherwise);
}
