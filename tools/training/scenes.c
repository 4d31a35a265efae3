#include "scenes.h"

#include "crops.h"
#include "sectors.h"

bool batch_make(batch *out, const dataset *set, const recipe *plan, int64_t step,
                voxen_error *error)
{
    batch_maker maker = {out, set, plan, random_start((uint64_t)plan->seed, (uint64_t)step), error};
    out->points = 0;
    for (int32_t scene = 0; scene < plan->batch; scene++)
        if (!(set->sites ? batch_add_crop(&maker, scene) : batch_add_sectors(&maker, scene)))
            return false;
    return true;
}
