/* The jobs of the primitives that search among points. See voxen/search.h. */
#ifndef VOXEN_CORE_SEARCHES_H
#define VOXEN_CORE_SEARCHES_H

#include "voxen/search.h"

typedef struct voxen_search_job {
    voxen_point_batch points, queries;
    voxen_matrix rows, distances;
    float limit; /* Of the squared distance, which must stay below it. */
    bool takes_first;
} voxen_search_job;

/* No item without points has samples. */
typedef struct voxen_sampling_job {
    voxen_point_batch points;
    const int32_t *sample_starts;
    int32_t *rows;
} voxen_sampling_job;

#endif
