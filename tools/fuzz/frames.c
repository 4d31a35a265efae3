/* A sensor's frames: their voxels and features, and queued frames beside ordinary ones. */
#include "trial.h"

#include <math.h>
#include <string.h>

enum { AXES = 3, FIELDS = AXES + 1, SLOT = 9, MOST_HEIGHT_POINTS = 500, MOST_CHANNELS = 8 };
enum { NEAR_VOXELS = 500000 }; /* A GPU may refuse to queue a frame with a voxel beyond. */

static const double voxel_size = 0.5, largest_feature = 8;

typedef struct drawn_frame {
    voxen_frame frame; /* On the device. Half of its points come after the count. */
    voxen_frame_field fields[FIELDS];
    const int32_t *count;
    int64_t points;
    bool is_far; /* By its voxels, which the preprocessing may have moved. */
    voxen_feature features[MOST_CHANNELS];
    voxen_voxel_grid grid;
    voxen_preprocessing how;
} drawn_frame;

static void store(unsigned char *point, const voxen_frame_field *field, double value)
{
    const float single = (float)value;
    const int16_t whole = (int16_t)(isfinite(value) ? fmod(value, INT16_MAX) : 0);
    if (field->type == VOXEN_FIELD_F64)
        memcpy(point + field->offset, &value, sizeof value);
    else if (field->type == VOXEN_FIELD_F32)
        memcpy(point + field->offset, &single, sizeof single);
    else /* The narrower types read its first byte. */
        memcpy(point + field->offset, &whole, sizeof whole);
}

static void draw_points(trial *t, drawn_frame *drawn)
{
    static const char *const names[FIELDS] = {"x", "y", "z", "intensity"};
    for (int i = 0; i < FIELDS; i++)
        drawn->fields[i] = (voxen_frame_field){
            names[i], (size_t)i * SLOT,
            (voxen_field_type)(random_chance(&t->random, 0.8)
                                   ? VOXEN_FIELD_F32 + random_below(&t->random, 2)
                                   : random_below(&t->random, VOXEN_FIELD_U16 + 1))};
    const values sites = draw_coordinates(t, t->item->rows);
    const int64_t room = 2 * sites.rows + 1;
    const values words = trial_values(t, room * SLOT + 1, 1);
    unsigned char *bytes = (unsigned char *)words.data;
    for (int64_t point = 0; sites.rows > 0 && point < room; point++) {
        for (int i = 0; i < FIELDS; i++) {
            const double cell = i < AXES ? row_of(sites, point % sites.rows)[1 + i] : 0;
            const double value = (cell + (double)random_below(&t->random, 8) / 4) * voxel_size;
            store(bytes + point * FIELDS * SLOT, &drawn->fields[i],
                  random_chance(&t->random, 0.02) ? NAN : value);
        }
    }
    drawn->points = sites.rows;
    memcpy(bytes + room * FIELDS * SLOT, &(int32_t){(int32_t)sites.rows}, sizeof(int32_t));
    const voxen_matrix host = voxen_host_matrix(bytes, 1, words.rows, VOXEN_I32);
    const voxen_matrix copy = trial_output(t, 1, words.rows, VOXEN_I32).matrix;
    if (CALL(t, voxen_matrix_copy(t->ctx, &copy, &host)))
        drawn->count = (const int32_t *)copy.data + room * SLOT;
    drawn->frame = (voxen_frame){sizeof drawn->frame,   copy.data, copy.device,  room,
                                 (size_t)FIELDS * SLOT, FIELDS,    drawn->fields};
}

static void draw_preprocessing(trial *t, drawn_frame *drawn, int32_t channels)
{
    const bool has_grid = t->item->variant % 2;
    for (int32_t i = 0; i < channels; i++) {
        voxen_feature_source source = random_below(&t->random, VOXEN_FEATURE_Y + 1);
        if (source == VOXEN_FEATURE_HEIGHT && (has_grid || drawn->points > MOST_HEIGHT_POINTS))
            source = VOXEN_FEATURE_FIELD;
        /* Even the farthest point gives a feature that every type takes. */
        const bool is_small = source == VOXEN_FEATURE_ONE || source == VOXEN_FEATURE_HEIGHT;
        const double scale = is_small ? 0.25 : source == VOXEN_FEATURE_FIELD ? 0x1p-14 : 0x1p-28;
        drawn->features[i] = (voxen_feature){source, "intensity", (double)i, scale, 2};
    }
    const int32_t first = (int32_t)random_below(&t->random, AXES);
    drawn->grid = (voxen_voxel_grid){{voxel_size, 0.3, 1},
                                     {-3, -2.1, -40},
                                     {9, 30, 2},
                                     {first, (first + 2) % AXES, (first + 1) % AXES},
                                     (int32_t)random_below(&t->random, 4),
                                     (int32_t)random_below(&t->random, 1 + drawn->points)};
    drawn->how = (voxen_preprocessing){
        sizeof drawn->how, has_grid ? 0 : voxel_size,  channels,
        drawn->features,   !has_grid && t->item->bias, .grid = has_grid ? &drawn->grid : NULL};
}

static voxen_runner *create_runner(trial *t, voxen_net *net, const drawn_frame *drawn)
{
    voxen_runner *runner = NULL;
    const voxen_runner_options options = {sizeof options, drawn->frame.points, drawn->frame.points,
                                          t->role == ROLE_TARGET ? t->item->dtype : VOXEN_F64,
                                          .preprocessing = &drawn->how};
    fuzz_device *starved = t->starved; /* Its probes allocate too often to fail each in turn. */
    t->starved = NULL;
    CALL(t, voxen_runner_create(t->ctx, &runner, net, &options));
    t->starved = starved;
    return runner;
}

static bool label(trial *t, voxen_runner *runner, const drawn_frame *drawn, const tensor *scores)
{
    voxen_frame frame = drawn->frame;
    frame.points = drawn->points;
    return CALL(
        t, voxen_runner_label(t->ctx, runner, NULL, NULL, scores ? &scores->matrix : NULL, &frame));
}

static values read_output(trial *t, const voxen_runner *runner, int32_t index, bool coordinates)
{
    const voxen_tensor *output = voxen_runner_output(runner, index);
    voxen_matrix view = output->features;
    if (coordinates)
        CALL(t, voxen_map_coordinates(t->ctx, output->map, &view));
    return trial_download(t, &view);
}

/* A network that returns its input shows the voxels and their features. */
static void record_features(trial *t, drawn_frame *drawn)
{
    voxen_net *net = NULL;
    const int32_t channels = drawn->how.feature_count;
    CALL(t, voxen_net_create(t->ctx, &net, AXES));
    const voxen_value input = voxen_net_input(net, "", channels);
    CALL(t, voxen_net_finish(t->ctx, net, &input, 1));
    CALL(t, voxen_net_initialize(t->ctx, net,
                                 t->role == ROLE_TARGET ? fuzz_wide_type(t->item) : VOXEN_F64, 0));
    voxen_runner *runner = create_runner(t, net, drawn);
    tensor scores = trial_output(t, drawn->points, channels, t->item->dtype);
    if (label(t, runner, drawn, &scores)) {
        trial_record_map(t, voxen_runner_output(runner, 0)->map);
        const values sites = read_output(t, runner, 0, true);
        for (int64_t i = 0; i < sites.rows * sites.cols; i++)
            drawn->is_far |= fabs(sites.data[i]) > NEAR_VOXELS;
    }
    trial_record(t, "the features", &scores,
                 (tolerance){1, true, .magnitude = largest_feature, .f32_weights = true});
    voxen_runner_destroy(runner);
    voxen_net_destroy(net);
}

static void compare_queued(trial *t, voxen_runner *runner, const drawn_frame *drawn, int32_t index)
{
    if (!label(t, runner, drawn, NULL))
        return;
    const values want[] = {read_output(t, runner, index, true),
                           read_output(t, runner, index, false)};
    voxen_status status =
        voxen_runner_queue(t->ctx, runner, NULL, NULL, NULL, &drawn->frame, drawn->count);
    if (status == VOXEN_ERR_UNSUPPORTED && strstr(voxen_context_error(t->ctx), "row counts"))
        return;
    status = status == VOXEN_OK ? voxen_runner_check(t->ctx, runner) : status;
    if (status != VOXEN_OK) {
        if (status != VOXEN_ERR_RANGE || !drawn->is_far)
            trial_complain(t, "frame: %.300s", voxen_context_error(t->ctx));
        return;
    }
    const values got[] = {read_output(t, runner, index, true),
                          read_output(t, runner, index, false)};
    bool is_same = got[0].rows >= want[0].rows;
    for (int i = 0; is_same && i < COUNT_OF(got); i++)
        is_same = memcmp(got[i].data, want[i].data,
                         (size_t)(want[i].rows * want[i].cols) * sizeof(double)) == 0;
    for (int64_t row = want[0].rows; row < got[0].rows; row++)
        is_same &= row_of(got[0], row)[0] == -1;
    if (!is_same)
        trial_complain(t, "frame: output %d of a queued frame differs from an ordinary one's",
                       index);
}

voxen_map *fuzz_frame(trial *t, voxen_map *map)
{
    const fuzz_case *given = t->item;
    fuzz_case item = *given;
    item.dims = AXES;
    item.channels = 1 + item.channels % MOST_CHANNELS;
    item.size = item.size < 5 ? item.size : 5;
    t->item = &item;
    drawn_frame drawn = {0};
    draw_points(t, &drawn);
    draw_preprocessing(t, &drawn, item.channels);
    record_features(t, &drawn);

    /* The other roles must draw as much. */
    voxen_net *net = draw_network(t, drawn.points);
    voxen_runner *runner = t->role == ROLE_TARGET ? create_runner(t, net, &drawn) : NULL;
    for (int32_t i = 0; runner && i < voxen_net_output_count(net); i++)
        compare_queued(t, runner, &drawn, i);
    voxen_runner_destroy(runner);
    voxen_net_destroy(net);
    t->item = given;
    return map;
}
