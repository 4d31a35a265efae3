/* Packing the weights of many layers together, which saves each of them a launch. */
#include "coords/tables.h"
#include "net/run.h"

/* Packed weights are held up to what a cache keeps until their use, or for one layer. */
enum { GPU_BYTES = 24 << 20, HOST_BYTES = 1 << 20 };

typedef struct pack_queue {
    voxen_packed packed[VOXEN_MAX_BATCHED];
    voxen_filter filters[VOXEN_MAX_BATCHED];
    int32_t count;
} pack_queue;

static voxen_status flush(voxen_context *ctx, pack_queue *queue)
{
    const int32_t count = queue->count;
    queue->count = 0;
    if (count > 1 && ctx->primitives->pack_all)
        return ctx->primitives->pack_all(ctx, queue->packed, queue->filters, count);
    for (int32_t i = 0; i < count; i++)
        VOXEN_TRY(ctx->primitives->pack(ctx, &queue->packed[i], &queue->filters[i]));
    return VOXEN_OK;
}

static voxen_weights weights_of(const voxen_run *run, const voxen_vertex *vertex)
{
    return vertex->layer.op->weights(&vertex->layer,
                                     &run->net->parameters[vertex->first_parameter]->view.value);
}

static voxen_status enqueue(voxen_context *ctx, pack_queue *queue, const voxen_run *run,
                            const voxen_vertex *vertex, bool backward)
{
    const voxen_slot *slot = &run->slots[vertex->value];
    const voxen_weights weights = weights_of(run, vertex);
    voxen_pass_plan plan = {0};
    if (backward)
        VOXEN_TRY(voxen_plan_pass(ctx, &plan, slot->maps.kernel_map, VOXEN_PASS_INPUT_GRADIENT));
    if (queue->count > 0 &&
        (queue->packed->dtype != slot->dtype || queue->filters->dtype != weights.dtype))
        VOXEN_TRY(flush(ctx, queue));
    queue->packed[queue->count] = slot->packed.filter;
    queue->filters[queue->count] = voxen_weights_filter(&weights, backward, plan.mirrored);
    return ++queue->count == VOXEN_MAX_BATCHED ? flush(ctx, queue) : VOXEN_OK;
}

/* Plans the layer's packed weights, and returns their bytes: none if the pass needs none. */
static size_t plan_layer(voxen_context *ctx, voxen_run *run, const voxen_vertex *vertex,
                         bool backward)
{
    if (!vertex->layer.op->weights ||
        (backward && !voxen_input_slot(run, vertex, 0)->wants_gradient))
        return 0;
    const voxen_weights weights = weights_of(run, vertex);
    return voxen_plan_weights(ctx, &run->slots[vertex->value].packed, &weights,
                              run->slots[vertex->value].dtype, backward);
}

voxen_status voxen_pack_ahead(voxen_context *ctx, voxen_run *run, int32_t *next, bool backward)
{
    const voxen_step *steps = run->plan->steps;
    const size_t budget = ctx->primitives->pack_all ? GPU_BYTES : HOST_BYTES;
    const int32_t first = *next, direction = backward ? -1 : 1;
    size_t total = 0;
    for (; *next >= 0 && *next < run->plan->step_count; *next += direction) {
        const size_t bytes = plan_layer(ctx, run, steps[*next].head, backward);
        if (total > 0 && total + bytes > budget)
            break;
        total += bytes;
    }
    voxen_buffer_free(&run->packed_weights);
    VOXEN_TRY(voxen_buffer_allocate(ctx, &run->packed_weights, total, "packed weights"));

    pack_queue queue;
    queue.count = 0;
    char *memory = run->packed_weights.data;
    for (int32_t i = first; i != *next; i += direction) {
        const voxen_vertex *vertex = steps[i].head;
        const size_t bytes = plan_layer(ctx, run, vertex, backward);
        if (bytes == 0)
            continue;
        run->slots[vertex->value].packed.filter.data = memory;
        memory += bytes;
        VOXEN_TRY(enqueue(ctx, &queue, run, vertex, backward));
    }
    return flush(ctx, &queue);
}
