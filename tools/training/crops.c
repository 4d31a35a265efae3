#include "crops.h"

#include <math.h>

#include "site.h"

enum { MAX_CROP_POINTS = 200000, MAX_CHANNELS = 256, CENTRE_DRAWS = 8, SHIFT_VOXELS = 16 };

typedef struct crop {
    const site *place;
    const site_point *centre;
    double radius;
    double map[AXES][AXES + 1]; /* From the centre's frame to voxels. */
    double kept;
    float gains[MAX_CHANNELS], shifts[MAX_CHANNELS], noises[MAX_CHANNELS];
} crop;

/* Every point of the set is as likely as any other. */
static const site_point *draw_point(batch_maker *maker, const site **place)
{
    const int64_t *ends = maker->set->site_ends;
    int64_t first = 0, last = maker->set->files.count - 1;
    const int64_t index = random_below(&maker->random, ends[last]);
    while (first < last) {
        const int64_t middle = (first + last) / 2;
        if (index < ends[middle])
            last = middle;
        else
            first = middle + 1;
    }
    *place = maker->set->sites[first];
    return site_at(*place, index - (first ? ends[first - 1] : 0));
}

/* Of a few points, the one with the rarest class, so that those turn up in more crops. */
static void draw_centre(batch_maker *maker, crop *part)
{
    const int draws = 1 + (int)random_below(&maker->random, CENTRE_DRAWS);
    int64_t rarest = INT64_MAX;
    for (int draw = 0; draw < draws; draw++) {
        const site *place;
        const site_point *point = draw_point(maker, &place);
        const int64_t count = point->class < 0 ? INT64_MAX : maker->set->class_points[point->class];
        if (draw == 0 || count < rarest)
            rarest = count, part->place = place, part->centre = point;
    }
}

static void draw_changes(batch_maker *maker, crop *part)
{
    const voxen_model_info *model = &maker->plan->model;
    const augmentation *augment = &maker->plan->augment;
    random_source *random = &maker->random;
    const double scale = random_around(random, 1, augment->scale) / model->voxel_size;
    const double heading = random_between(random, 0, 2 * M_PI);
    const double side = random_chance(random, 0.5) ? -1 : 1;
    const double turn[2][2] = {{cos(heading), -sin(heading)},
                               {side * sin(heading), side * cos(heading)}};
    for (int col = 0; col < 2; col++) {
        const double stretch = scale * random_around(random, 1, augment->stretch);
        for (int row = 0; row < 2; row++)
            part->map[row][col] = stretch * turn[row][col];
        part->map[2][col] = scale * random_around(random, 0, augment->tilt);
    }
    part->map[2][2] = scale;
    for (int row = 0; row < AXES; row++)
        part->map[row][AXES] = random_around(random, 0, SHIFT_VOXELS);
    part->kept = 1 - random_between(random, 0, augment->dropout);

    for (int32_t i = 0; i < model->feature_count; i++) {
        const bool varies = model->features[i].source == VOXEN_FEATURE_FIELD;
        part->gains[i] = (float)random_around(random, 1, varies ? augment->field_gain : 0);
        part->shifts[i] = (float)random_around(random, 0, varies ? augment->field_gain : 0);
        part->noises[i] = varies ? (float)augment->field_noise : 0;
    }
}

static void add_point(batch_maker *maker, const crop *part, const site_point *point, int32_t scene)
{
    batch *out = maker->out;
    double from[AXES];
    for (int axis = 0; axis < AXES; axis++)
        from[axis] = point->position[axis] - part->centre->position[axis];
    if (from[0] * from[0] + from[1] * from[1] > part->radius * part->radius ||
        fabs(from[2] * part->map[2][2]) > INT32_MAX / 2 ||
        !random_chance(&maker->random, part->kept))
        return;
    int32_t *coordinates = out->coordinates + out->points * COORDINATE_COLUMNS;
    coordinates[0] = scene;
    for (int axis = 0; axis < AXES; axis++) {
        const double *row = part->map[axis];
        coordinates[1 + axis] =
            (int32_t)floor(row[0] * from[0] + row[1] * from[1] + row[2] * from[2] + row[AXES]);
    }
    const int32_t channels = maker->plan->model.feature_count;
    for (int32_t i = 0; i < channels; i++)
        out->features[out->points * channels + i] = (float)random_around(
            &maker->random, part->gains[i] * point->features[i] + part->shifts[i], part->noises[i]);
    out->classes[out->points++] = point->class;
}

bool batch_add_crop(batch_maker *maker, int32_t scene)
{
    if (maker->plan->model.feature_count > MAX_CHANNELS)
        return cli_note_error(maker->error, "at most %d features are possible", MAX_CHANNELS);
    crop part = {.radius = recipe_crop_width(maker->plan) / 2};
    draw_centre(maker, &part);
    draw_changes(maker, &part);

    const site *place = part.place;
    int64_t first[2], last[2], candidates = 0;
    for (int axis = 0; axis < 2; axis++) {
        first[axis] = site_cell(place, axis, part.centre->position[axis] - part.radius);
        last[axis] = site_cell(place, axis, part.centre->position[axis] + part.radius);
    }
    for (int64_t x = first[0]; x <= last[0]; x++)
        candidates += place->starts[x * place->cells[1] + last[1] + 1] -
                      place->starts[x * place->cells[1] + first[1]];
    part.kept *= fmin(1, MAX_CROP_POINTS / (double)candidates);
    if (!batch_reserve(maker, candidates))
        return false;
    for (int64_t x = first[0]; x <= last[0]; x++)
        for (int64_t i = place->starts[x * place->cells[1] + first[1]];
             i < place->starts[x * place->cells[1] + last[1] + 1]; i++)
            add_point(maker, &part, site_at(place, i), scene);
    return true;
}
