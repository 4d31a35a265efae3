/* The MinkUNet family (Choy, Gwak and Savarese, CVPR 2019), built with the public functions. */
#include "core/check.h"
#include "voxen/net.h"

#include <stdio.h>
#include <string.h>

enum { LEVELS = 4, STAGES = 2 * LEVELS, MAX_BLOCKS = 256 };
enum { DEFAULT_DIMS = 3, DEFAULT_STEM_SIZE = 5, DEFAULT_STEM_CHANNELS = 32 };

typedef struct variant {
    const char *name;
    int32_t planes[STAGES];
    int32_t blocks[STAGES];
} variant;

static const variant variants[] = {
    {"14A", {32, 64, 128, 256, 128, 128, 96, 96}, {1, 1, 1, 1, 1, 1, 1, 1}},
    {"14B", {32, 64, 128, 256, 128, 128, 128, 128}, {1, 1, 1, 1, 1, 1, 1, 1}},
    {"14C", {32, 64, 128, 256, 192, 192, 128, 128}, {1, 1, 1, 1, 1, 1, 1, 1}},
    {"14D", {32, 64, 128, 256, 384, 384, 384, 384}, {1, 1, 1, 1, 1, 1, 1, 1}},
    {"18A", {32, 64, 128, 256, 128, 128, 96, 96}, {2, 2, 2, 2, 2, 2, 2, 2}},
    {"18B", {32, 64, 128, 256, 128, 128, 128, 128}, {2, 2, 2, 2, 2, 2, 2, 2}},
    {"18D", {32, 64, 128, 256, 384, 384, 384, 384}, {2, 2, 2, 2, 2, 2, 2, 2}},
    {"34A", {32, 64, 128, 256, 256, 128, 64, 64}, {2, 3, 4, 6, 2, 2, 2, 2}},
    {"34B", {32, 64, 128, 256, 256, 128, 64, 32}, {2, 3, 4, 6, 2, 2, 2, 2}},
    {"34C", {32, 64, 128, 256, 256, 128, 96, 96}, {2, 3, 4, 6, 2, 2, 2, 2}},
};

/* The names of the layers that open each stage. */
static const struct {
    const char *conv;
    const char *norm;
} openings[STAGES] = {
    {"conv1p1s2", "bn1"},     {"conv2p2s2", "bn2"},      {"conv3p4s2", "bn3"},
    {"conv4p8s2", "bn4"},     {"convtr4p16s2", "bntr4"}, {"convtr5p8s2", "bntr5"},
    {"convtr6p4s2", "bntr6"}, {"convtr7p2s2", "bntr7"},
};

static voxen_value conv_norm(voxen_net *net, const char *conv_name, const char *norm_name,
                             voxen_value in, int32_t channels, voxen_window window)
{
    const voxen_value product = voxen_net_conv(net, conv_name, in, channels, &window, false);
    return voxen_net_batch_norm(net, norm_name, product);
}

static voxen_value block_layer(voxen_net *net, const char *block, const char *conv,
                               const char *norm, voxen_value in, int32_t channels, int32_t size)
{
    char conv_name[64];
    char norm_name[64];
    (void)snprintf(conv_name, sizeof conv_name, "%s.%s", block, conv);
    (void)snprintf(norm_name, sizeof norm_name, "%s.%s", block, norm);
    return conv_norm(net, conv_name, norm_name, in, channels, voxen_window_cube(size, 1));
}

static voxen_value basic_block(voxen_net *net, const char *name, voxen_value in, int32_t channels)
{
    voxen_value x = voxen_net_relu(net, block_layer(net, name, "conv1", "norm1", in, channels, 3));
    x = block_layer(net, name, "conv2", "norm2", x, channels, 3);
    if (voxen_net_channels(net, in) != channels)
        in = block_layer(net, name, "downsample.0", "downsample.1", in, channels, 1);
    return voxen_net_relu(net, voxen_net_add(net, x, in));
}

static voxen_value build(voxen_net *net, const voxen_minkunet_options *options)
{
    voxen_value x = voxen_net_input(net, "features", options->in_channels);
    x = voxen_net_relu(net, conv_norm(net, "conv0p1s1", "bn0", x, options->stem_channels,
                                      voxen_window_cube(options->stem_size, 1)));
    voxen_value skips[LEVELS];
    for (int stage = 0; stage < STAGES; stage++) {
        const bool rises = stage >= LEVELS;
        const int32_t planes = options->planes[stage];
        voxen_window window = voxen_window_cube(2, 2);
        window.transposed = rises;
        if (!rises)
            skips[stage] = x;
        x = voxen_net_relu(net, conv_norm(net, openings[stage].conv, openings[stage].norm, x,
                                          rises ? planes : voxen_net_channels(net, x), window));
        if (rises)
            x = voxen_net_concat(net, x, skips[STAGES - 1 - stage]);
        for (int32_t block = 0; block < options->blocks[stage]; block++) {
            char name[32];
            (void)snprintf(name, sizeof name, "block%d.%d", stage + 1, block);
            x = basic_block(net, name, x, planes);
        }
    }
    const voxen_window point = voxen_window_cube(1, 1);
    return voxen_net_conv(net, "final", x, options->classes, &point, true);
}

static voxen_status find_variant(voxen_context *ctx, const variant **found, const char *name)
{
    for (size_t i = 0; i < sizeof variants / sizeof variants[0]; i++) {
        if (strcmp(variants[i].name, name) == 0) {
            *found = &variants[i];
            return VOXEN_OK;
        }
    }
    return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                      "variant \"%s\" is none of 14A to 14D, 18A, 18B, 18D and 34A to 34C", name);
}

static voxen_status settle(voxen_context *ctx, const char *name, int32_t *value, int32_t fallback,
                           int32_t most)
{
    if (*value == 0)
        *value = fallback;
    if (*value < 1)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "%s is %d, but must be positive", name, *value);
    if (*value > most)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "%s is %d, but must be at most %d", name, *value,
                          most);
    return VOXEN_OK;
}

static voxen_status read_options(voxen_context *ctx, voxen_minkunet_options *options,
                                 const voxen_minkunet_options *given)
{
    VOXEN_TRY(voxen_read_options(ctx, "options", options, sizeof *options, given));
    const variant *chosen = NULL;
    VOXEN_TRY(find_variant(ctx, &chosen, options->variant ? options->variant : "34C"));
    VOXEN_TRY(settle(ctx, "in_channels", &options->in_channels, 0, INT32_MAX));
    VOXEN_TRY(settle(ctx, "classes", &options->classes, 0, INT32_MAX));
    VOXEN_TRY(settle(ctx, "dims", &options->dims, DEFAULT_DIMS, VOXEN_MAX_DIMS));
    VOXEN_TRY(settle(ctx, "stem_size", &options->stem_size, DEFAULT_STEM_SIZE, INT32_MAX));
    VOXEN_TRY(
        settle(ctx, "stem_channels", &options->stem_channels, DEFAULT_STEM_CHANNELS, INT32_MAX));
    for (int stage = 0; stage < STAGES; stage++) {
        VOXEN_TRY(settle(ctx, "planes", &options->planes[stage], chosen->planes[stage], INT32_MAX));
        VOXEN_TRY(
            settle(ctx, "blocks", &options->blocks[stage], chosen->blocks[stage], MAX_BLOCKS));
    }
    return VOXEN_OK;
}

static voxen_status create(voxen_context *ctx, voxen_net **net, const voxen_minkunet_options *given)
{
    VOXEN_CHECK_NOT_NULL(ctx, net);
    *net = NULL;
    voxen_minkunet_options options;
    VOXEN_TRY(read_options(ctx, &options, given));
    VOXEN_TRY(voxen_net_create(ctx, net, options.dims));
    const voxen_value logits = build(*net, &options);
    const voxen_status status = voxen_net_finish(ctx, *net, &logits, 1);
    if (status != VOXEN_OK) {
        voxen_net_destroy(*net);
        *net = NULL;
    }
    return status;
}

voxen_status voxen_net_create_minkunet(voxen_context *ctx, voxen_net **net,
                                       const voxen_minkunet_options *options)
{
    return VOXEN_CALL(ctx, create(ctx, net, options));
}
