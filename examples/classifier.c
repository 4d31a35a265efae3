/* Tells rods from plates and balls with single operators, backward pass included:
 *
 *   convolution -> ReLU -> channel attention -> global max pooling -> linear -> cross-entropy
 *
 * The attention multiplies each channel by a gate that is computed from the shape's global average.
 * It runs on the CPU, so its own small steps can be plain loops.
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <voxen/voxen.h>

enum { CLASSES = 3, SHAPES = 12, SIDE = 7, MAX_VOXELS = SHAPES * SIDE * SIDE * SIDE };
enum { VOLUME = 27, CHANNELS = 16, STEPS = 400 };

static const float learning_rate = 0.1F;

static voxen_context *ctx;

static void check(voxen_status status)
{
    if (status != VOXEN_OK) {
        fprintf(stderr, "%s\n", voxen_context_error(ctx));
        exit(EXIT_FAILURE);
    }
}

static float random_share(void)
{
    static uint32_t state = 1;
    state = state * 1664525 + 1013904223;
    return (float)(state >> 8) / (1 << 24);
}

/* Values and their gradient. */
typedef struct variable {
    voxen_matrix value, gradient;
} variable;

static variable create(int64_t rows, int64_t cols)
{
    variable made;
    check(voxen_matrix_allocate(ctx, &made.value, rows, cols, VOXEN_F32));
    check(voxen_matrix_allocate(ctx, &made.gradient, rows, cols, VOXEN_F32));
    return made;
}

static void destroy(variable *unused)
{
    voxen_matrix_free(ctx, &unused->value);
    voxen_matrix_free(ctx, &unused->gradient);
}

#define AT(matrix, i) (((float *)(matrix).data)[i])
#define FOR_EACH(i, matrix) for (int64_t i = 0; (i) < (matrix).rows * (matrix).cols; (i)++)

/* Class c is long along c + 1 axes. A tenth of the voxels are missing. */
static int64_t draw_shapes(int32_t voxels[][4], int32_t *labels)
{
    int64_t count = 0;
    for (int32_t shape = 0; shape < SHAPES; shape++) {
        labels[shape] = shape % CLASSES;
        const int turn = (int)(3 * random_share());
        for (int32_t cell = 0; cell < (int32_t)pow(SIDE, labels[shape] + 1); cell++) {
            voxels[count][0] = shape;
            for (int axis = 0, rest = cell; axis < 3; axis++, rest /= SIDE)
                voxels[count][1 + (axis + turn) % 3] = rest % SIDE;
            count += cell == 0 || random_share() > 0.1;
        }
    }
    return count;
}

typedef struct model {
    variable conv, attention, head;
} model;

static void convolve(voxen_kernel_map *map, const variable *out, const variable *in,
                     const variable *kernel)
{
    const voxen_weights weights =
        voxen_weights_from_matrix(&kernel->value, voxen_kernel_map_volume(map));
    check(voxen_conv_forward(ctx, map, &out->value, &in->value, &weights, NULL));
}

/* Passes the gradient on, and moves the kernel against its own. */
static void learn_kernel(voxen_kernel_map *map, const variable *out, const variable *in,
                         const variable *kernel)
{
    const int32_t volume = voxen_kernel_map_volume(map);
    const voxen_weights weights = voxen_weights_from_matrix(&kernel->value, volume);
    const voxen_weights gradient = voxen_weights_from_matrix(&kernel->gradient, volume);
    check(voxen_conv_input_gradient(ctx, map, &in->gradient, &out->gradient, &weights));
    check(voxen_conv_weight_gradient(ctx, map, &gradient, NULL, &in->value, &out->gradient));
    FOR_EACH (i, kernel->value)
        AT(kernel->value, i) -= learning_rate * AT(kernel->gradient, i);
}

typedef struct batch {
    voxen_kernel_map *neighbours; /* Of the voxels. */
    voxen_kernel_map *pointwise;  /* On the origin map: a linear layer over the shapes. */
    voxen_point_map *shapes;      /* From the voxels to their shapes. */
    variable ones, local, mean, gate, gated, pooled, scores;
} batch;

static void forward(const model *net, const batch *b)
{
    FOR_EACH (i, b->ones.value)
        AT(b->ones.value, i) = 1;
    convolve(b->neighbours, &b->local, &b->ones, &net->conv);
    FOR_EACH (i, b->local.value)
        AT(b->local.value, i) = fmaxf(AT(b->local.value, i), 0);

    check(voxen_quantize(ctx, b->shapes, &b->mean.value, &b->local.value, VOXEN_REDUCE_MEAN));
    convolve(b->pointwise, &b->gate, &b->mean, &net->attention);
    FOR_EACH (i, b->gate.value)
        AT(b->gate.value, i) = 1 / (1 + expf(-AT(b->gate.value, i)));
    check(voxen_broadcast(ctx, b->shapes, &b->gated.value, &b->local.value, &b->gate.value,
                          VOXEN_COMBINE_MULTIPLY));

    check(voxen_quantize(ctx, b->shapes, &b->pooled.value, &b->gated.value, VOXEN_REDUCE_MAX));
    convolve(b->pointwise, &b->scores, &b->pooled, &net->head);
}

static void backward(const model *net, const batch *b)
{
    learn_kernel(b->pointwise, &b->scores, &b->pooled, &net->head);
    check(voxen_quantize_gradient(ctx, b->shapes, &b->gated.gradient, &b->pooled.gradient,
                                  &b->gated.value, VOXEN_REDUCE_MAX));
    check(voxen_broadcast_gradient(ctx, b->shapes, &b->local.gradient, &b->gate.gradient,
                                   &b->gated.gradient, &b->local.value, &b->gate.value,
                                   VOXEN_COMBINE_MULTIPLY));
    FOR_EACH (i, b->gate.value)
        AT(b->gate.gradient, i) *= AT(b->gate.value, i) * (1 - AT(b->gate.value, i));
    learn_kernel(b->pointwise, &b->gate, &b->mean, &net->attention);

    /* The local features were read twice. `gated` has served, and takes the second gradient. */
    check(voxen_quantize_gradient(ctx, b->shapes, &b->gated.gradient, &b->mean.gradient, NULL,
                                  VOXEN_REDUCE_MEAN));
    FOR_EACH (i, b->local.value)
        AT(b->local.gradient, i) =
            AT(b->local.value, i) > 0 ? AT(b->local.gradient, i) + AT(b->gated.gradient, i) : 0;
    learn_kernel(b->neighbours, &b->local, &b->ones, &net->conv);
}

/* Learns from new shapes, and returns the loss that they had before. */
static double step(const model *net)
{
    static int32_t voxels[MAX_VOXELS][4], classes[SHAPES];
    const int64_t rows = draw_shapes(voxels, classes);
    const voxen_matrix coordinates = voxen_host_matrix(voxels, rows, 4, VOXEN_I32);
    const voxen_matrix labels = voxen_host_matrix(classes, SHAPES, 1, VOXEN_I32);
    const voxen_window cube = voxen_window_cube(3, 1), single = voxen_window_cube(1, 1);
    batch b = {.ones = create(rows, 1),
               .local = create(rows, CHANNELS),
               .mean = create(SHAPES, CHANNELS),
               .gate = create(SHAPES, CHANNELS),
               .gated = create(rows, CHANNELS),
               .pooled = create(SHAPES, CHANNELS),
               .scores = create(SHAPES, CLASSES)};
    voxen_manager *manager;
    voxen_map *map, *origin;
    check(voxen_manager_create(ctx, &manager, 3));
    check(voxen_map_insert(ctx, manager, &map, NULL, &coordinates, NULL));
    check(voxen_map_batches(ctx, manager, &origin, &b.shapes, &coordinates));
    check(voxen_kernel_map_from_window(ctx, &b.neighbours, map, NULL, &cube));
    check(voxen_kernel_map_from_window(ctx, &b.pointwise, origin, NULL, &single));

    double loss;
    forward(net, &b);
    check(voxen_cross_entropy(ctx, &loss, &b.scores.gradient, &b.scores.value, &labels, NULL));
    backward(net, &b);

    variable *used[] = {&b.ones, &b.local, &b.mean, &b.gate, &b.gated, &b.pooled, &b.scores, NULL};
    for (int i = 0; used[i]; i++)
        destroy(used[i]);
    voxen_kernel_map_release(b.pointwise);
    voxen_kernel_map_release(b.neighbours);
    voxen_point_map_release(b.shapes);
    voxen_map_release(origin);
    voxen_map_release(map);
    voxen_manager_release(manager);
    return loss;
}

int main(void)
{
    voxen_error error;
    if (voxen_context_create(&ctx, NULL, &error) != VOXEN_OK) {
        fprintf(stderr, "%s\n", error.message);
        return EXIT_FAILURE;
    }
    model net = {create(VOLUME, CHANNELS), create(CHANNELS, CHANNELS), create(CHANNELS, CLASSES)};
    variable *kernels[] = {&net.conv, &net.attention, &net.head, NULL};
    for (int k = 0; kernels[k]; k++)
        FOR_EACH (i, kernels[k]->value)
            AT(kernels[k]->value, i) = (random_share() - 0.5F) / 2;
    for (int i = 1; i <= STEPS; i++) {
        const double loss = step(&net);
        if (i == 1 || i % 100 == 0)
            printf("step %d: loss %.4f\n", i, loss);
    }
    for (int k = 0; kernels[k]; k++)
        destroy(kernels[k]);
    voxen_context_destroy(ctx);
    return EXIT_SUCCESS;
}
