#include "tuning.h"

#include <stdlib.h>
#include <string.h>

#include "data/random.h"
#include "heirs.h"

enum { MAX_ATTRIBUTES = 32 };

/* At the full rate, the first steps undo much of what the model has learnt. */
static const double rate_divisor = 3;

json_t *tuning_read_record(const voxen_model *model)
{
    const char *text = voxen_model_get_info(model)->training;
    json_t *record = text ? json_loads(text, 0, NULL) : NULL;
    if (json_object_get(record, "release") && json_is_string(json_object_get(record, "preset")))
        return record;
    json_decref(record);
    return NULL;
}

voxen_model_info tuning_copy_info(const voxen_model *model)
{
    voxen_model_info info = *voxen_model_get_info(model);
    info.struct_size = sizeof info;
    return info;
}

static void take_count(int64_t *setting, const json_t *record, const char *key, int64_t least,
                       int64_t most)
{
    const json_int_t value = json_integer_value(json_object_get(record, key));
    if (value >= least && value <= most)
        *setting = value;
}

static void take_share(double *setting, const json_t *record, const char *key)
{
    const json_t *value = json_object_get(record, key);
    if (json_is_number(value) && json_number_value(value) >= 0 && json_number_value(value) <= 1)
        *setting = json_number_value(value);
}

static cli_status take_settings(recipe *plan, const json_t *record, const char *preset)
{
    const char *own = json_string_value(json_object_get(record, "preset"));
    CLI_TRY(recipe_from_preset(plan, preset ? preset : own ? own : "auto"));
    const bool is_own_preset = !preset || (own && strcmp(preset, own) == 0);
    if (is_own_preset) {
        take_count(&plan->steps, record, "steps", 1, INT32_MAX);
        take_count(&plan->batch, record, "batch", 1, MAX_BATCH);
        take_count(&plan->augment.crop_voxels, record, "crop", MIN_CROP, MAX_CROP);
        take_share(&plan->learning_rate, record, "learning_rate");
        take_share(&plan->balance, record, "balance");
    } else {
        plan->augment.pastes = 0; /* What is pasted is a set of the preset's own classes. */
    }
    if (!json_object_get(record, "init") || !is_own_preset)
        plan->learning_rate /= rate_divisor;
    const char *network = json_string_value(json_object_get(record, "network"));
    network = network ? network : "exported";
    plan->network = cli_lasting_text(network, strlen(network));
    return plan->network ? CLI_OK : cli_no_memory();
}

cli_status tuning_make_recipe(recipe *plan, const voxen_model *initial, const char *preset)
{
    json_t *record = tuning_read_record(initial);
    const cli_status status = take_settings(plan, record, preset);
    json_decref(record);
    plan->model = tuning_copy_info(initial);
    plan->is_tuning = true;
    plan->known_classes = plan->model.classes;
    plan->known_count = plan->model.class_count;
    plan->model.class_count = 0;
    return status;
}

static cli_status copy_graph(voxen_context *ctx, voxen_net **net, const voxen_net *old,
                             int32_t classes)
{
    CLI_TRY_ENGINE(ctx, voxen_net_create(ctx, net, voxen_net_dims(old)));
    const voxen_value output = voxen_net_output(old, 0);
    const double channels = classes;
    for (voxen_value value = 0; value < voxen_net_node_count(old); value++) {
        voxen_node node = *voxen_net_node(old, value);
        voxen_attribute attributes[MAX_ATTRIBUTES];
        if (value == output && node.attribute_count <= MAX_ATTRIBUTES) {
            for (int32_t i = 0; i < node.attribute_count; i++) {
                attributes[i] = node.attributes[i];
                if (strcmp(attributes[i].name, "out_channels") == 0)
                    attributes[i].values = &channels;
            }
            node.attributes = attributes;
        }
        voxen_net_append(*net, &node);
    }
    return cli_check(ctx, voxen_net_finish(ctx, *net, &output, 1));
}

/* A parameter in the old network and in the new one, on the host. */
typedef struct transfer {
    const voxen_parameter *parameter;
    voxen_matrix old, fresh;
} transfer;

static voxen_status download(voxen_context *ctx, voxen_matrix *to, const voxen_matrix *from)
{
    *to = voxen_host_matrix(cli_array(from->rows * from->cols, sizeof(float)), from->rows,
                            from->cols, VOXEN_F32);
    return voxen_matrix_copy(ctx, to, from);
}

/* `heirs` is null unless the parameter has a part for each class. */
static cli_status copy_parameter(voxen_context *ctx, transfer *job, uint64_t *fingerprint,
                                 const voxen_parameter *old, const inheritance *heirs)
{
    CLI_TRY_ENGINE(ctx, download(ctx, &job->old, &old->value));
    *fingerprint = random_digest(*fingerprint, job->old.data, job->old.rows * job->old.cols);
    if (heirs) {
        CLI_TRY_ENGINE(ctx, download(ctx, &job->fresh, &job->parameter->value));
        const char *name = job->parameter->name;
        inheritance_apply(heirs, &job->fresh, &job->old, cli_ends_with(name, ".linear.weight"),
                          cli_ends_with(name, ".bias"));
    }
    return cli_check(
        ctx, voxen_matrix_copy(ctx, &job->parameter->value, heirs ? &job->fresh : &job->old));
}

static bool is_of_node(const char *parameter, const voxen_node *node)
{
    const size_t length = strlen(node->name);
    if (strncmp(parameter, node->name, length) != 0 || parameter[length] != '.')
        return false;
    const char *rest = parameter + length + 1;
    return !strchr(rest, '.') || strncmp(rest, "linear.", strlen("linear.")) == 0;
}

/* `heirs` is null if the classes stay. */
static cli_status copy_parameters(const predictor *old, voxen_net *net, uint64_t *fingerprint,
                                  const inheritance *heirs)
{
    const voxen_node *head = voxen_net_node(net, voxen_net_output(net, 0));
    cli_status status = CLI_OK;
    for (int32_t i = 0; status == CLI_OK && i < voxen_net_parameter_count(net); i++) {
        transfer job = {.parameter = voxen_net_parameter(net, i)};
        status = copy_parameter(old->ctx, &job, fingerprint, voxen_net_parameter(old->net, i),
                                is_of_node(job.parameter->name, head) ? heirs : NULL);
        free(job.old.data);
        free(job.fresh.data);
    }
    return status;
}

cli_status tuning_create_network(voxen_context *ctx, voxen_net **net, uint64_t *fingerprint,
                                 const recipe *plan, voxen_model *initial, const dataset *set)
{
    const predictor old = {ctx, voxen_model_get_net(initial),
                           .info = voxen_model_get_info(initial)};
    const char *last = voxen_net_node(old.net, voxen_net_output(old.net, 0))->op;
    const bool has_new_classes = plan->model.classes != plan->known_classes;
    if (has_new_classes && strcmp(last, "conv") != 0 && strcmp(last, "linear") != 0)
        return cli_fail(
            "the model given with --init ends in '%s', not in a convolution or a linear "
            "layer, so its classes cannot be changed",
            last);
    CLI_TRY(copy_graph(ctx, net, old.net, plan->model.class_count));
    CLI_TRY_ENGINE(ctx, voxen_net_initialize(ctx, *net, VOXEN_F32, (uint64_t)plan->seed));
    inheritance heirs = {0};
    cli_status status = has_new_classes ? inheritance_find(&heirs, &old, set) : CLI_OK;
    if (status == CLI_OK)
        status = copy_parameters(&old, *net, fingerprint, has_new_classes ? &heirs : NULL);
    free(heirs.counts);
    return status;
}
