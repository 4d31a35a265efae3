#include "sectors.h"

#include <math.h>
#include <stdlib.h>

/* A sector of a cloud that does not surround the origin is often empty; others are then tried. */
enum { MAX_DRAWS = 16, CLASS_BITS = 64 };

static const double full_turn = 2 * M_PI;

/* The points that one scan gives to a scene. Angles are about the z axis. */
typedef struct piece {
    int32_t scene;
    double middle; /* Where the middle of the sector goes. */
    double width;
    bool objects_only;
} piece;

static bool is_pasted(int32_t class, const augmentation *augment)
{
    return class >= 0 && class < CLASS_BITS && (augment->pasted_classes >> class & 1);
}

/* Lists the points of the sector around `heading` that survive dropout. */
static int64_t choose_points(batch_maker *maker, int64_t *chosen, const sample *source,
                             const piece *part, double heading)
{
    const augmentation *augment = &maker->plan->augment;
    const double *positions = voxen_cloud_positions(source->cloud);
    int64_t points = voxen_cloud_points(source->cloud), count = 0;
    double ahead_x = cos(heading), ahead_y = sin(heading);
    double edge_cos = cos(part->width / 2), edge_sin = sin(part->width / 2);
    double kept = 1 - random_between(&maker->random, 0, augment->dropout);

    for (int64_t i = 0; i < points; i++) {
        if (source->classes[i] == LEFT_OUT ||
            (part->objects_only && !is_pasted(source->classes[i], augment)))
            continue;
        double x = positions[i * AXES], y = positions[i * AXES + 1];
        double along = x * ahead_x + y * ahead_y, across = fabs(y * ahead_x - x * ahead_y);
        if (part->width < full_turn && across * edge_cos > along * edge_sin)
            continue;
        chosen[count] = i;
        count += random_chance(&maker->random, kept);
    }
    return count;
}

/* Rows of an affine map that turns `heading` to `middle`, and mirrors, scales, tilts and shifts. */
static void draw_transform(batch_maker *maker, double map[AXES][AXES + 1], double heading,
                           double middle)
{
    const augmentation *augment = &maker->plan->augment;
    random_source *random = &maker->random;
    double scale = random_around(random, 1, augment->scale);
    double along = scale * random_around(random, 1, augment->stretch);
    double across = scale * random_around(random, 1, augment->stretch);
    across *= random_chance(random, 0.5) ? -1 : 1;

    double from[2] = {cos(heading), sin(heading)}, to[2] = {cos(middle), sin(middle)};
    double from_side[2] = {-from[1], from[0]}, to_side[2] = {-to[1], to[0]};
    for (int row = 0; row < 2; row++) {
        for (int col = 0; col < 2; col++)
            map[row][col] = along * to[row] * from[col] + across * to_side[row] * from_side[col];
        map[row][2] = 0;
        map[row][AXES] = random_around(random, 0, augment->shift);
        map[2][row] = random_around(random, 0, augment->tilt);
    }

    /* Heights scale about the z feature's zero, the ground, which would otherwise move. */
    double ground = 0;
    for (int32_t i = 0; i < maker->plan->model.feature_count; i++)
        if (maker->plan->model.features[i].source == VOXEN_FEATURE_Z)
            ground = maker->plan->model.features[i].offset;
    map[2][2] = scale * random_around(random, 1, augment->stretch);
    map[2][AXES] = ground * (1 - map[2][2]) + random_around(random, 0, augment->lift);
}

static void move_points(voxen_cloud *to, const voxen_cloud *from, const int64_t *chosen,
                        double map[AXES][AXES + 1])
{
    const double *source = voxen_cloud_positions(from);
    double *moved = voxen_cloud_positions(to);
    int64_t count = voxen_cloud_points(to);
    for (int64_t i = 0; i < count; i++) {
        const double *point = source + chosen[i] * AXES;
        for (int axis = 0; axis < AXES; axis++)
            moved[i * AXES + axis] = map[axis][0] * point[0] + map[axis][1] * point[1] +
                                     map[axis][2] * point[2] + map[axis][AXES];
    }
}

static bool jitter_fields(batch_maker *maker, voxen_cloud *to, const voxen_cloud *from,
                          const int64_t *chosen)
{
    const voxen_model_info *model = &maker->plan->model;
    const augmentation *augment = &maker->plan->augment;
    int64_t count = voxen_cloud_points(to);
    for (int32_t channel = 0; channel < model->feature_count; channel++) {
        const voxen_feature *feature = &model->features[channel];
        if (feature->source != VOXEN_FEATURE_FIELD)
            continue;
        const voxen_field *source, *field;
        if (voxen_cloud_find_field(from, &source, feature->field, maker->error) != VOXEN_OK ||
            voxen_cloud_add_field(to, &field, feature->field, VOXEN_FIELD_F32, maker->error) !=
                VOXEN_OK)
            return false;
        double gain = random_around(&maker->random, 1, augment->field_gain);
        double noise = augment->field_noise / feature->scale;
        for (int64_t i = 0; i < count; i++)
            ((float *)field->values)[i] = (float)random_around(
                &maker->random,
                gain * (voxen_field_has_data(source, chosen[i]) ? voxen_field_get(source, chosen[i])
                                                                : feature->offset),
                noise);
    }
    return true;
}

static bool append(batch_maker *maker, const voxen_cloud *cloud, const sample *source,
                   const int64_t *chosen, int32_t scene)
{
    batch *out = maker->out;
    int64_t count = voxen_cloud_points(cloud);
    int32_t channels = maker->plan->model.feature_count;
    if (!batch_reserve(maker, count))
        return false;
    voxen_matrix coordinates = voxen_host_matrix(
        out->coordinates + out->points * COORDINATE_COLUMNS, count, COORDINATE_COLUMNS, VOXEN_I32);
    voxen_matrix features =
        voxen_host_matrix(out->features + out->points * channels, count, channels, VOXEN_F32);
    if (voxen_cloud_preprocess(cloud, &coordinates, &features, &maker->plan->model, scene,
                               maker->error) != VOXEN_OK)
        return false;
    for (int64_t i = 0; i < count; i++)
        out->classes[out->points++] = source->classes[chosen[i]];
    return true;
}

static bool cut_piece(batch_maker *maker, const sample *source, const piece *part)
{
    int64_t *chosen = cli_array(voxen_cloud_points(source->cloud), sizeof *chosen);
    if (!chosen)
        return cli_note_error(maker->error, "out of memory");
    double heading = random_between(&maker->random, 0, full_turn);
    int64_t count = choose_points(maker, chosen, source, part, heading);

    voxen_cloud *cloud = NULL;
    bool done = count == 0;
    if (!done && voxen_cloud_create(&cloud, count, maker->error) == VOXEN_OK) {
        double map[AXES][AXES + 1];
        draw_transform(maker, map, heading, part->middle);
        move_points(cloud, source->cloud, chosen, map);
        done = jitter_fields(maker, cloud, source->cloud, chosen) &&
               append(maker, cloud, source, chosen, part->scene);
    }
    voxen_cloud_destroy(cloud);
    free(chosen);
    return done;
}

static bool add_piece(batch_maker *maker, piece part)
{
    int64_t before = maker->out->points;
    int draws = part.objects_only ? 1 : MAX_DRAWS;
    bool ok = true;
    for (int draw = 0; ok && draw < draws && maker->out->points == before; draw++) {
        sample scratch = {0};
        const sample *source =
            dataset_get(maker->set, random_below(&maker->random, maker->set->files.count), &scratch,
                        maker->error);
        ok = source && cut_piece(maker, source, &part);
        sample_free(&scratch);
    }
    return ok;
}

bool batch_add_sectors(batch_maker *maker, int32_t scene)
{
    const augmentation *augment = &maker->plan->augment;
    const double width = full_turn / augment->sectors;
    const double first = random_between(&maker->random, 0, full_turn);
    for (int i = 0; i < augment->sectors; i++)
        if (!add_piece(maker, (piece){scene, first + i * width, width, false}))
            return false;
    for (int i = 0; i < augment->pastes; i++)
        if (!add_piece(maker, (piece){scene, first, full_turn, true}))
            return false;
    return true;
}
