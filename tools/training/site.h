/* A training cloud, preprocessed and sorted into a grid, so that a crop costs only its own points.
 */
#ifndef TOOLS_TRAINING_SITE_H
#define TOOLS_TRAINING_SITE_H

#include "data/dataset.h"

typedef struct site_point {
    float position[AXES]; /* From the middle of the cloud. */
    int32_t class;
    float features[];
} site_point;

typedef struct site {
    int64_t points;
    size_t point_size;
    char *memory;
    double corner[2], cell_size;
    int64_t cells[2]; /* Along x and y. Those at the rim also hold what lies beyond. */
    int64_t *starts;  /* Of each cell's points; y runs fastest. */
} site;

/* It has the points whose features are not NaN. The caller destroys `*out`, even after a failure.
 */
cli_status site_create(site **out, const sample *item, const voxen_matrix *features,
                       double crop_width, store *memory);

/* Null is ignored. */
void site_destroy(site *place);

int64_t site_cell(const site *place, int axis, double position);

static inline site_point *site_at(const site *place, int64_t index)
{
    return (site_point *)(place->memory + (size_t)index * place->point_size);
}

#endif
