/* The table of operators. Their names and attributes are part of the model format. */
#include "ops/layer/operator.h"

#include "ops/operator_list.h"

#include <string.h>

#define DECLARE(name) extern const voxen_operator name;
VOXEN_FOR_EACH_OPERATOR(DECLARE)

#define ADDRESS(name) &(name),
static const voxen_operator *const operators[] = {VOXEN_FOR_EACH_OPERATOR(ADDRESS)};

enum { OPERATOR_COUNT = sizeof operators / sizeof(const voxen_operator *) };

const voxen_operator_info *voxen_operator_at(int32_t index)
{
    return index >= 0 && index < OPERATOR_COUNT ? &operators[index]->info : NULL;
}

voxen_status voxen_find_operator(voxen_context *ctx, const voxen_operator **op, const char *name)
{
    for (int32_t i = 0; i < OPERATOR_COUNT; i++) {
        if (strcmp(operators[i]->info.name, name) == 0) {
            *op = operators[i];
            return VOXEN_OK;
        }
    }
    return voxen_fail(ctx, VOXEN_ERR_UNSUPPORTED, "Voxen %s has no operator \"%s\"",
                      voxen_version(), name);
}
