/* Attention in patches along a curve. */
#include "ops/parts/attention.h"
#include "coords/order.h"
#include "core/check.h"
#include "core/dtype.h"
#include "core/matrix.h"
#include "core/random.h"
#include "ops/layer/map_store.h"

#include <float.h>

typedef struct attention_config {
    int32_t heads, patch_size, curve, shuffled;
    double scale, rotary_base, jitter, rescale;
    bool inherits_depth, shrinks;
} attention_config;

static const voxen_attribute_spec attributes[] = {
    VOXEN_INTEGER(attention_config, heads, 1, VOXEN_MAX_CHANNELS, VOXEN_REQUIRED),
    VOXEN_INTEGER(attention_config, patch_size, 0, INT32_MAX, 0),
    VOXEN_FLAG(attention_config, shrinks),
    VOXEN_NUMBER(attention_config, scale, 0, FLT_MAX, 0),
    VOXEN_INTEGER(attention_config, curve, 0, VOXEN_CURVE_COUNT - 1, VOXEN_CURVE_Z),
    VOXEN_INTEGER(attention_config, shuffled, 0, (1 << VOXEN_CURVE_COUNT) - 1, 0),
    VOXEN_FLAG(attention_config, inherits_depth),
    VOXEN_NUMBER(attention_config, rotary_base, 0, FLT_MAX, 0),
    VOXEN_NUMBER(attention_config, jitter, 1, FLT_MAX, 1),
    VOXEN_NUMBER(attention_config, rescale, 1, FLT_MAX, 1),
    {0},
};

enum { PACKED, POSITIONS };

static voxen_status configure(voxen_context *ctx, voxen_layer *layer)
{
    const attention_config *config = layer->config;
    const int32_t channels = layer->inputs[PACKED].channels;
    if (channels % VOXEN_ATTENTION_INPUTS != 0)
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                          "its input has %d channels, which are not queries, keys and values",
                          channels);
    if (layer->node->input_count > POSITIONS &&
        (layer->inputs[POSITIONS].channels != VOXEN_ROTARY_AXES || config->rotary_base == 0))
        return voxen_fail(ctx, VOXEN_ERR_ARGUMENT, "positions need %d channels and a rotary_base",
                          VOXEN_ROTARY_AXES);
    layer->result.channels = channels / VOXEN_ATTENTION_INPUTS;
    layer->noted_channels = config->heads;
    layer->backward_reads_inputs = layer->backward_reads_result = true;
    return voxen_check_heads(ctx, layer->result.channels, config->heads, config->rotary_base > 0);
}

/* What a random permutation of the curves in `among` makes of one of them. */
static voxen_curve shuffle(voxen_curve curve, uint32_t among, uint64_t seed)
{
    voxen_curve curves[VOXEN_CURVE_COUNT] = {0};
    uint32_t count = 0;
    for (uint32_t each = 0; each < VOXEN_CURVE_COUNT; each++) {
        if (among >> each & 1) {
            const uint64_t place = voxen_next_random(&seed) % (count + 1);
            curves[count++] = curves[place];
            curves[place] = (voxen_curve)each;
        }
    }
    return among >> curve & 1 ? curves[__builtin_popcount(among & ((1U << curve) - 1))] : curve;
}

static voxen_status locate(voxen_context *ctx, voxen_locating *place)
{
    const attention_config *config = place->layer->config;
    const voxen_rows rows = place->inputs[PACKED];
    VOXEN_TRY(voxen_require_map(ctx, "its input", rows));
    if (place->layer->node->input_count > POSITIONS)
        VOXEN_TRY(voxen_require_same_rows(ctx, rows, place->inputs[POSITIONS], POSITIONS));
    voxen_order_options options = {sizeof options, config->curve, rows.duplicates, place->finest,
                                   config->inherits_depth};
    if (place->training && config->shuffled)
        options.curve =
            shuffle(options.curve, (uint32_t)config->shuffled, voxen_store_seed(place, rows));
    return voxen_order_request(ctx, &place->maps.order, rows.map, &options);
}

/* Between 1 / `limit` and `limit`, with a uniform logarithm. */
static double draw_factor(double limit, uint64_t *state)
{
    return pow(limit, (double)voxen_next_random(state) * 0x1p-63 - 1);
}

static voxen_status read_rotation(voxen_context *ctx, voxen_rotation *rotation,
                                  const voxen_call *call)
{
    const attention_config *config = call->layer->config;
    const voxen_curve_job *cells = &call->maps.order->job;
    const bool of_cells = call->layer->node->input_count == POSITIONS;
    rotation->base = config->rotary_base;
    if (of_cells) {
        rotation->positions =
            voxen_device_matrix(ctx, cells->coords + 1, cells->rows, VOXEN_ROTARY_AXES, VOXEN_I32);
        rotation->positions.stride = VOXEN_CURVE_COLUMNS;
        rotation->sites = cells->sites;
    } else {
        rotation->positions = call->inputs[POSITIONS];
        VOXEN_TRY(voxen_check_positions(ctx, &rotation->positions, cells->rows));
    }
    uint64_t state = ~call->seed;
    const double common = call->training ? draw_factor(config->rescale, &state) : 1;
    for (int axis = 0; axis < VOXEN_ROTARY_AXES; axis++)
        rotation->scale[axis] = common *
                                (call->training ? draw_factor(config->jitter, &state) : 1) /
                                (of_cells ? cells->tensor_stride[axis] : 1);
    return VOXEN_OK;
}

static void unpack(voxen_matrix *parts, const voxen_matrix *packed)
{
    const int64_t channels = packed->cols / VOXEN_ATTENTION_INPUTS;
    for (int i = 0; i < VOXEN_ATTENTION_INPUTS; i++)
        parts[i] = voxen_columns(packed, i * channels, channels);
}

static voxen_status run(voxen_context *ctx, const voxen_call *call, voxen_attention_job job)
{
    const attention_config *config = call->layer->config;
    voxen_order *order = call->maps.order;
    if (call->out->rows == 0)
        return VOXEN_OK;
    unpack(job.inputs, &call->inputs[PACKED]);
    job.heads = config->heads;
    job.scale = config->scale;
    job.patches = (voxen_patches){order->job.starts, order->job.starts, order->job.order,
                                  order->job.items, config->patch_size};
    job.out = call->out;
    job.log_sums = call->notes;
    if (config->shrinks) {
        int32_t smallest;
        VOXEN_TRY(voxen_order_smallest_item(ctx, order, &smallest));
        if (config->patch_size == 0 || smallest < config->patch_size)
            job.patches.size = smallest;
    }
    if (config->rotary_base > 0)
        VOXEN_TRY(read_rotation(ctx, &job.rotation, call));
    return voxen_run_attention(ctx, job);
}

static voxen_status forward(voxen_context *ctx, const voxen_call *call)
{
    return run(ctx, call, (voxen_attention_job){0});
}

static voxen_status backward(voxen_context *ctx, const voxen_call *call,
                             const voxen_gradients *grad)
{
    voxen_matrix gradients[VOXEN_ATTENTION_INPUTS];
    if (!grad->inputs[PACKED])
        return VOXEN_OK;
    unpack(gradients, grad->inputs[PACKED]);
    return run(ctx, call, (voxen_attention_job){.grad_out = grad->out, .gradients = gradients});
}

const voxen_operator voxen_op_attention = {
    .info = {"attention",
             "From queries, keys and values side by side, in [patches along a "
             "curve](transformers.md#attention-in-a-network). A second input holds positions",
             NULL, 1, 2, VOXEN_FLOW_ORDER, attributes},
    .config_size = sizeof(attention_config),
    .has_positions = true,
    .configure = configure,
    .locate = locate,
    .forward = forward,
    .backward = backward,
};
