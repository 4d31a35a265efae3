/* Point Transformer V3 (Wu et al., CVPR 2024) and LitePT-S (Yue et al., 2025), with a linear head.
 * Their graphs are those that voxen.models exports for the same configurations. */
#include "core/check.h"
#include "voxen/net.h"
#include "voxen/quantize.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum { LEVELS = 5, AXES = 3, STEM_SIZE = 5, PATCH_SIZE = 1024, MLP_RATIO = 4, MAX_ATTRIBUTES = 8 };
static const double MOST_DROP_PATH = 0.3;

typedef struct half {
    const char *name;
    int32_t depths[LEVELS], channels[LEVELS];
} half;

typedef struct variant {
    const char *name, *conv_name;
    half encoder, decoder;
    int32_t head_width;
    int32_t conv_levels, first_attention_level;
    double rotary_base;
    bool is_version_3;
} variant;

static const variant variants[] = {
    {"ptv3",
     "cpe",
     {"enc", {2, 2, 2, 6, 2}, {32, 64, 128, 256, 512}},
     {"dec", {2, 2, 2, 2}, {64, 64, 128, 256}},
     .head_width = 16,
     .conv_levels = LEVELS,
     .is_version_3 = true},
    {"litept",
     "conv",
     {"enc", {2, 2, 2, 6, 2}, {36, 72, 144, 252, 504}},
     {"dec", {0}, {72, 72, 144, 252}},
     .head_width = 18,
     .conv_levels = 3,
     .first_attention_level = 3,
     .rotary_base = 100},
};

typedef struct builder {
    voxen_net *net;
    const variant *variant;
    char scope[64], name[128];
} builder;

/* Valid until the next call. */
__attribute__((format(printf, 2, 3))) static const char *named(builder *b, const char *format, ...)
{
    const int length = snprintf(b->name, sizeof b->name, "backbone.%s.", b->scope);
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(b->name + length, sizeof b->name - (size_t)length, format, arguments);
    va_end(arguments);
    return b->name;
}

typedef struct setting {
    const char *name; /* Null after the last. */
    double value;
} setting;

/* With a `side`, the node gets a cube of offsets in spconv's order, which starts at `first`. */
static voxen_value append(builder *b, voxen_node node, const setting *settings, int side, int first)
{
    voxen_attribute attributes[MAX_ATTRIBUTES + 2];
    double offsets[STEM_SIZE * STEM_SIZE * STEM_SIZE][AXES];
    const double custom = VOXEN_REGION_CUSTOM;
    for (; settings && settings->name; settings++)
        attributes[node.attribute_count++] = (voxen_attribute){settings->name, 1, &settings->value};
    for (int i = 0; i < side * side * side; i++)
        for (int axis = AXES - 1, rest = i; axis >= 0; axis--, rest /= side)
            offsets[i][axis] = first + rest % side;
    if (side > 0) {
        attributes[node.attribute_count++] = (voxen_attribute){"region", 1, &custom};
        attributes[node.attribute_count++] =
            (voxen_attribute){"offsets", AXES * side * side * side, offsets[0]};
    }
    node.attributes = attributes;
    return voxen_net_append(b->net, &node);
}

#define NODE(op, name, x) ((voxen_node){(op), (name), .input_count = 1, .inputs = &(x)})
#define SETTINGS(...) ((const setting[]){__VA_ARGS__, {0}})

static voxen_value conv(builder *b, const char *name, voxen_value x, int32_t channels, int side,
                        bool bias)
{
    return append(
        b, NODE("conv", name, x),
        SETTINGS({"out_channels", channels}, {"bias", bias}, {"out_major", 1}, {"onto", x}), side,
        -(side / 2));
}

static voxen_value layer_norm(builder *b, const char *name, voxen_value x)
{
    return append(b, NODE("layer_norm", name, x), NULL, 0, 0);
}

static voxen_value gelu(builder *b, voxen_value x)
{
    return append(b, NODE("activation", "", x), SETTINGS({"function", VOXEN_GELU}), 0, 0);
}

static voxen_value batch_norm_and_gelu(builder *b, const char *name, voxen_value x)
{
    return gelu(b, append(b, NODE("batch_norm", name, x),
                          SETTINGS({"epsilon", 1e-3}, {"momentum", 0.01}), 0, 0));
}

static voxen_value add_branch(builder *b, voxen_value branch, voxen_value x, double drop_path)
{
    if (drop_path > 0)
        branch =
            append(b, NODE("drop_path", "", branch), SETTINGS({"probability", drop_path}), 0, 0);
    return voxen_net_add(b->net, branch, x);
}

static voxen_value attend_and_mix(builder *b, voxen_value x, int index, double drop_path)
{
    const variant *own = b->variant;
    const int32_t channels = voxen_net_channels(b->net, x), heads = channels / own->head_width;
    voxen_value y = layer_norm(b, named(b, "block%d.norm1.0", index), x);
    y = voxen_net_linear(b->net, named(b, "block%d.attn.qkv", index), y, 3 * channels, true);
    y = append(b, NODE("attention", "", y),
               SETTINGS({"heads", heads}, {"patch_size", PATCH_SIZE},
                        {"curve", index % VOXEN_CURVE_COUNT},
                        {"shuffled", (1 << VOXEN_CURVE_COUNT) - 1},
                        {"inherits_depth", own->is_version_3}, {"rotary_base", own->rotary_base}),
               0, 0);
    y = voxen_net_linear(b->net, named(b, "block%d.attn.proj", index), y, channels, true);
    x = add_branch(b, y, x, drop_path);
    y = layer_norm(b, named(b, "block%d.norm2.0", index), x);
    y = voxen_net_linear(b->net, named(b, "block%d.mlp.0.fc1", index), y, MLP_RATIO * channels,
                         true);
    y = gelu(b, y);
    y = voxen_net_linear(b->net, named(b, "block%d.mlp.0.fc2", index), y, channels, true);
    return add_branch(b, y, x, drop_path);
}

/* The chance of dropping a path rises with the level, and in the encoder with each block. */
static double drop_path_of(const half *side, bool is_encoder, int level, int index)
{
    int32_t before = is_encoder ? index : side->depths[level] - 1 - index, count = 0;
    for (int each = 0; each < LEVELS; each++) {
        count += side->depths[each];
        before += each < level ? side->depths[each] : 0;
    }
    return MOST_DROP_PATH * before / (count - 1);
}

/* The first convolution reads `convolved`. */
static voxen_value blocks(builder *b, const half *side, int level, voxen_value x,
                          voxen_value convolved)
{
    const variant *own = b->variant;
    const int32_t channels = side->channels[level];
    for (int i = 0; i < side->depths[level]; i++, convolved = x) {
        if (level < own->conv_levels) {
            const char *part = own->conv_name;
            voxen_value y =
                conv(b, named(b, "block%d.%s.0", i, part), convolved, channels, 3, true);
            y = voxen_net_linear(b->net, named(b, "block%d.%s.1", i, part), y, channels, true);
            x = voxen_net_add(b->net, layer_norm(b, named(b, "block%d.%s.2", i, part), y), x);
        } else {
            x = layer_norm(b, named(b, "block%d.norm0.0", i), x);
        }
        if (level >= own->first_attention_level)
            x = attend_and_mix(b, x, i, drop_path_of(side, side == &own->encoder, level, i));
    }
    return x;
}

static voxen_value project(builder *b, const char *part, voxen_value x, int32_t channels)
{
    x = voxen_net_linear(b->net, named(b, "up.%s.0", part), x, channels, true);
    return batch_norm_and_gelu(b, named(b, "up.%s.1", part), x);
}

static void enter(builder *b, const half *side, int level)
{
    (void)snprintf(b->scope, sizeof b->scope, "%s.%s%d", side->name, side->name, level);
}

static voxen_value build(builder *b, const voxen_transformer_options *options)
{
    const half *encoder = &b->variant->encoder, *decoder = &b->variant->decoder;
    voxen_value skips[LEVELS], x = voxen_net_input(b->net, "feat", options->in_channels);
    x = conv(b, named(b, "conv"), x, encoder->channels[0], STEM_SIZE, false);
    x = batch_norm_and_gelu(b, named(b, "norm"), x);
    for (int level = 0; level < LEVELS; level++) {
        enter(b, encoder, level);
        if (level > 0) {
            x = voxen_net_linear(b->net, named(b, "down.proj"), x, encoder->channels[level], true);
            x = append(b, NODE("pool", "", x),
                       SETTINGS({"stride", 2}, {"reduction", VOXEN_REDUCE_MAX}), 2, 0);
            x = batch_norm_and_gelu(b, named(b, "down.norm.0"), x);
        }
        x = skips[level] = blocks(b, encoder, level, x, x);
    }
    for (int level = LEVELS - 2; level >= 0; level--) {
        enter(b, decoder, level);
        x = project(b, "proj", x, decoder->channels[level]);
        const voxen_value skip = project(b, "proj_skip", skips[level], decoder->channels[level]);
        x = append(b, NODE("pool", "", x),
                   SETTINGS({"stride", 2}, {"reduction", VOXEN_REDUCE_SUM}, {"transposed", 1},
                            {"by_cell", 1}, {"onto", skip}),
                   2, 0);
        x = voxen_net_add(b->net, x, skip);
        x = blocks(b, decoder, level, x, b->variant->is_version_3 ? skip : x);
    }
    return voxen_net_linear(b->net, "seg_head", x, options->classes, true);
}

static voxen_status create(voxen_context *ctx, voxen_net **net,
                           const voxen_transformer_options *given)
{
    VOXEN_CHECK_NOT_NULL(ctx, net);
    *net = NULL;
    voxen_transformer_options options;
    VOXEN_TRY(voxen_read_options(ctx, "options", &options, sizeof options, given));
    builder b = {.scope = "embedding.stem"};
    for (size_t i = 0; i < sizeof variants / sizeof *variants; i++)
        if (options.variant && strcmp(options.variant, variants[i].name) == 0)
            b.variant = &variants[i];
    if (!b.variant || options.in_channels < 1 || options.classes < 1)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                          "variant must be \"ptv3\" or \"litept\", and in_channels and classes "
                          "must be positive");
    VOXEN_TRY(voxen_net_create(ctx, &b.net, AXES));
    const voxen_value logits = build(&b, &options);
    const voxen_status status = voxen_net_finish(ctx, b.net, &logits, 1);
    if (status == VOXEN_OK)
        *net = b.net;
    else
        voxen_net_destroy(b.net);
    return status;
}

voxen_status voxen_net_create_transformer(voxen_context *ctx, voxen_net **net,
                                          const voxen_transformer_options *options)
{
    return VOXEN_CALL(ctx, create(ctx, net, options));
}
