/* The steps that follow a kernel map, and those that are small networks. */
#include "golden/replay.h"
#include "net/support.h"

#include <string.h>

static voxen_window window_of(const step *self)
{
    voxen_window window = {.struct_size = sizeof window};
    step_axes(window.size, self, "kernel_size");
    step_axes(window.stride, self, "stride");
    step_axes(window.dilation, self, "dilation");
    window.region =
        strstr(step_text(self, "region_type"), "CROSS") ? VOXEN_REGION_CROSS : VOXEN_REGION_CUBE;
    window.transposed = strstr(self->op, "transpose") ||
                        json_is_true(json_object_get(self->params, "is_transpose"));
    window.expand = strstr(self->op, "generative") ||
                    json_is_true(json_object_get(self->params, "expand_coordinates"));
    return window;
}

static void relate(replay *run, step *self)
{
    voxen_map *out = self->input_count > 1 ? self->inputs[1]->map : NULL;
    if (strcmp(step_text(self, "target"), "coordinates") == 0)
        out = test_insert(run->ctx, run->manager, step_tensor(run, self, "coords"), NULL);
    self->kernel_map = test_kernel_map(run->ctx, self->inputs[0]->map, out, window_of(self));
    self->map = voxen_kernel_map_output(self->kernel_map);
    self->kept[0] = replay_upload(run, self->inputs[0]->features);
}

static void conv_backward(replay *run, step *self)
{
    voxen_context *ctx = run->ctx;
    voxen_kernel_map *map = self->kernel_map;
    const voxen_matrix *in = &self->kept[0], *kernel = &self->kept[1];
    const voxen_matrix given = replay_upload(run, self->gradient);
    const voxen_matrix grad_in = replay_output(run, in->rows, in->cols);
    const voxen_matrix grad_kernel = replay_output(run, kernel->rows, kernel->cols);
    const voxen_matrix grad_bias = replay_output(run, 1, kernel->cols);
    if (step_is(self, "channelwise_conv")) {
        REQUIRE_OK(ctx, voxen_channelwise_input_gradient(ctx, map, &grad_in, &given, kernel));
        REQUIRE_OK(
            ctx, voxen_channelwise_kernel_gradient(ctx, map, &grad_kernel, &grad_bias, in, &given));
    } else {
        const int32_t volume = voxen_kernel_map_volume(map);
        const voxen_weights weights = voxen_weights_from_matrix(kernel, volume);
        const voxen_weights gradient = voxen_weights_from_matrix(&grad_kernel, volume);
        REQUIRE_OK(ctx, voxen_conv_input_gradient(ctx, map, &grad_in, &given, &weights));
        REQUIRE_OK(ctx, voxen_conv_weight_gradient(ctx, map, &gradient, &grad_bias, in, &given));
    }
    add_gradient(run, self->inputs[0], &grad_in);
    replay_expect_gradient(run, self, "state.kernel", test_download(ctx, &grad_kernel));
    replay_expect_gradient(run, self, "state.bias", test_download(ctx, &grad_bias));
}

void replay_conv(replay *run, step *self)
{
    voxen_context *ctx = run->ctx;
    relate(run, self);
    const voxen_matrix *in = &self->kept[0], *kernel = &self->kept[1], *bias = NULL;
    self->kept[1] = replay_upload(run, step_tensor(run, self, "state.kernel"));
    if (json_is_true(json_object_get(self->params, "bias"))) {
        self->kept[2] = replay_upload(run, step_tensor(run, self, "state.bias"));
        bias = &self->kept[2];
    }
    const voxen_matrix out = replay_output(run, test_map_rows(ctx, self->map), kernel->cols);
    const voxen_weights weights =
        voxen_weights_from_matrix(kernel, voxen_kernel_map_volume(self->kernel_map));
    REQUIRE_OK(ctx, step_is(self, "channelwise_conv")
                        ? voxen_channelwise_forward(ctx, self->kernel_map, &out, in, kernel, bias)
                        : voxen_conv_forward(ctx, self->kernel_map, &out, in, &weights, bias));
    self->features = test_download(ctx, &out);
    self->backward = conv_backward;
}

static voxen_pool_extent extent_of(const step *self)
{
    const voxen_window window = window_of(self);
    return memcmp(window.size, window.stride, sizeof window.size) == 0 ? VOXEN_POOL_CELL
                                                                       : VOXEN_POOL_WINDOW;
}

static void pool_backward(replay *run, step *self)
{
    const voxen_matrix given = replay_upload(run, self->gradient), *in = &self->kept[0];
    const voxen_matrix grad_in = replay_output(run, in->rows, in->cols);
    REQUIRE_OK(run->ctx, voxen_pool_gradient(run->ctx, self->kernel_map, &grad_in, &given, in,
                                             self->mode, extent_of(self)));
    add_gradient(run, self->inputs[0], &grad_in);
}

void replay_pool(replay *run, step *self)
{
    relate(run, self);
    self->mode = step_is(self, "avg_pool")   ? VOXEN_REDUCE_MEAN
                 : step_is(self, "max_pool") ? VOXEN_REDUCE_MAX
                                             : VOXEN_REDUCE_SUM;
    const voxen_matrix out =
        replay_output(run, test_map_rows(run->ctx, self->map), self->kept[0].cols);
    REQUIRE_OK(run->ctx, voxen_pool(run->ctx, self->kernel_map, &out, &self->kept[0], self->mode,
                                    extent_of(self)));
    self->features = test_download(run->ctx, &out);
    self->backward = pool_backward;
}

void replay_kernel_map(replay *run, step *self)
{
    relate(run, self);
    const test_values table = test_neighbours(run->ctx, self->kernel_map);
    const test_values in = test_coordinates(run->ctx, self->inputs[0]->map);
    const test_values out = test_coordinates(run->ctx, self->map);
    const size_t bytes = (size_t)in.cols * sizeof(double);
    test_values pairs = test_zeros(table.rows * table.cols, 1 + 2 * in.cols);
    pairs.rows = 0;
    for (int64_t i = 0; i < table.rows * table.cols; i++) {
        if (table.data[i] < 0)
            continue;
        double *pair = test_row(pairs, pairs.rows++);
        pair[0] = (double)(i % table.cols);
        memcpy(pair + 1, test_row(in, (int64_t)table.data[i]), bytes);
        memcpy(pair + 1 + in.cols, test_row(out, i / table.cols), bytes);
    }
    replay_expect(run, "pairs", sorted_rows(pairs));
    self->map = NULL;
}

/* The file's name for a parameter: a lone norm is not named there. */
static const char *state_name(const step *self, const voxen_parameter *parameter)
{
    return test_format("state.%s", step_is(self, "batch_norm") ? strchr(parameter->name, '.') + 1
                                                               : parameter->name);
}

static void net_step_backward(replay *run, step *self)
{
    const voxen_matrix given = replay_upload(run, self->gradient);
    const voxen_matrix grad_in = replay_output(run, self->kept[0].rows, self->kept[0].cols);
    REQUIRE_OK(run->ctx, voxen_run_backward(run->ctx, self->pass, &grad_in, &given, false));
    add_gradient(run, self->inputs[0], &grad_in);
    for (int32_t i = 0; i < voxen_net_parameter_count(self->net); i++) {
        const voxen_parameter *parameter = voxen_net_parameter(self->net, i);
        const char *name = state_name(self, parameter);
        if (parameter->trainable)
            replay_expect_gradient(run, self, name, test_download(run->ctx, &parameter->gradient));
        else
            replay_expect(run, test_format("s%d.%s", self->index, name),
                          test_download(run->ctx, &parameter->value));
    }
}

static voxen_value build_graph(voxen_net *net, const step *self, int32_t channels)
{
    const voxen_value in = voxen_net_input(net, "x", channels);
    if (step_is(self, "batch_norm")) {
        const json_t *eps = json_object_get(self->params, "eps");
        const voxen_attribute epsilon = {"epsilon", 1, &(double){json_number_value(eps)}};
        return voxen_net_append(net,
                                &(voxen_node){"batch_norm", "norm", 1, &in, eps != NULL, &epsilon});
    }
    const voxen_window cube = voxen_window_cube(3, 1);
    voxen_value x = voxen_net_conv(net, "conv1", in, channels, &cube, false);
    x = voxen_net_relu(net, voxen_net_batch_norm(net, "norm1", x));
    x = voxen_net_batch_norm(net, "norm2", voxen_net_conv(net, "conv2", x, channels, &cube, false));
    return voxen_net_relu(net, voxen_net_add(net, x, in));
}

void replay_net(replay *run, step *self)
{
    voxen_context *ctx = run->ctx;
    self->map = self->inputs[0]->map;
    self->kept[0] = replay_upload(run, self->inputs[0]->features);
    self->net = net_empty(ctx, voxen_map_dims(self->map));
    const voxen_value output = build_graph(self->net, self, (int32_t)self->kept[0].cols);
    REQUIRE_OK(ctx, voxen_net_finish(ctx, self->net, &output, 1));
    REQUIRE_OK(ctx, voxen_net_initialize(ctx, self->net, run->dtype, 0));
    for (int32_t i = 0; i < voxen_net_parameter_count(self->net); i++) {
        const voxen_parameter *parameter = voxen_net_parameter(self->net, i);
        net_write(ctx, &parameter->value, step_tensor(run, self, state_name(self, parameter)));
    }
    const bool training = !json_is_false(json_object_get(self->params, "training"));
    const voxen_tensor input = {self->map, .features = self->kept[0]};
    REQUIRE_OK(ctx, voxen_net_forward(ctx, self->net, &self->pass, &input, 1,
                                      training ? VOXEN_RUN_TRAINING : VOXEN_RUN_GRADIENTS));
    self->features = test_download(ctx, &voxen_run_output(net_own_run(self->pass), 0)->features);
    self->backward = net_step_backward;
}
