/* The card profiles. Their limits are those of the CUDA programming guide. */
#include "cuda/runtime/card.h"

#include <stdlib.h>
#include <strings.h>

enum { KB = 1024 };

/* Each has the multiprocessors of the largest card of its kind. */
static const voxen_cuda_card PROFILES[] = {
    {"v100", 70, {70, false}, 80, 96 * KB, 2048, 32, 0},
    {"t4", 75, {75, false}, 40, 64 * KB, 1024, 16, 0},
    {"a100", 80, {80, false}, 108, 164 * KB, 2048, 32, KB},
    {"orin", 87, {87, false}, 16, 164 * KB, 1536, 16, KB},
    {"rtx40", 89, {89, false}, 128, 100 * KB, 1536, 24, KB},
    {"rtx50", 120, {120, false}, 170, 100 * KB, 1536, 24, KB},
};

voxen_status voxen_apply_card_profile(voxen_context *ctx, voxen_cuda_card *card)
{
    const char *name = getenv("VOXEN_CARD");
    if (!name || !*name)
        return VOXEN_OK;
    for (size_t i = 0; i < sizeof PROFILES / sizeof *PROFILES; i++) {
        if (strcasecmp(name, PROFILES[i].profile) != 0)
            continue;
        if (card->code.architecture != VOXEN_PROFILE_HOST)
            return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                              "VOXEN_CARD needs a Hopper card and code for it, but the code in "
                              "use is for sm_%d; unset it",
                              card->code.architecture);
        *card = PROFILES[i];
        return VOXEN_OK;
    }
    return voxen_fail(ctx, VOXEN_ERR_ARGUMENT,
                      "VOXEN_CARD is '%s'; use v100, t4, a100, orin, rtx40 or rtx50", name);
}
