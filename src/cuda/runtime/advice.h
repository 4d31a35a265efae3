/* What to tell the owner of a card for which this build has no code. */
#ifndef VOXEN_CUDA_RUNTIME_ADVICE_H
#define VOXEN_CUDA_RUNTIME_ADVICE_H

#include <stdbool.h>
#include <stdio.h>

enum { VOXEN_OLDEST_ARCH = 70, VOXEN_HOPPER_ARCH = 90 };

typedef struct voxen_advice {
    char text[128];
} voxen_advice;

/* `card` is a number such as 86. `known` are those that this build's toolkit can compile for. */
static inline voxen_advice voxen_advise_on_card(int card, const int *known, size_t count)
{
    bool is_known = false, knows_older = false;
    for (size_t i = 0; i < count; i++) {
        is_known |= known[i] == card;
        knows_older |= known[i] < card;
    }
    voxen_advice advice;
    if (card < VOXEN_OLDEST_ARCH)
        snprintf(advice.text, sizeof advice.text, "Voxen needs sm_%d or later, so use the CPU",
                 VOXEN_OLDEST_ARCH);
    else if (is_known)
        snprintf(advice.text, sizeof advice.text, "if that lacks it, build with -Dgpu_archs=%d%s",
                 card, card == VOXEN_HOPPER_ARCH ? "a" : "");
    else
        snprintf(advice.text, sizeof advice.text,
                 "its CUDA toolkit cannot compile for that card, so build with %s",
                 knows_older ? "a newer one" : "CUDA 12");
    return advice;
}

#endif
