/* For tests only: a library that sorts with a CUB of its own, as PyTorch does. It is built for
 * other architectures, and exports every symbol. */
#include <thrust/device_vector.h>
#include <thrust/host_vector.h>
#include <thrust/sequence.h>
#include <thrust/sort.h>

extern "C" bool other_library_sorts()
{
    constexpr int COUNT = 100000;
    thrust::device_vector<int32_t> keys(COUNT), values(COUNT);
    thrust::host_vector<int32_t> wanted(COUNT);
    thrust::sequence(keys.rbegin(), keys.rend());
    thrust::sequence(values.rbegin(), values.rend());
    thrust::sequence(wanted.begin(), wanted.end());
    thrust::stable_sort_by_key(keys.begin(), keys.end(), values.begin());
    /* On the GPU, Thrust's comparison reads unwritten padding, which initcheck reports. */
    return thrust::host_vector<int32_t>(values) == wanted;
}
