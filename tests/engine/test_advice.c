/* The advice for a card that a build has no code for. */
#include "../../src/cuda/runtime/advice.h"
#include "harness/harness.h"

#include <string.h>

HOST_TEST(advice_names_only_architectures_that_compile)
{
    static const int CUDA_12[] = {70, 75, 80, 90}, CUDA_13[] = {75, 80, 90, 120};
    static const struct {
        int card;
        const int *known;
        const char *words;
    } CASES[] = {
        {61, CUDA_12, "needs sm_70 or later"},    {61, CUDA_13, "needs sm_70 or later"},
        {70, CUDA_12, "-Dgpu_archs=70"},          {70, CUDA_13, "build with CUDA 12"},
        {90, CUDA_13, "-Dgpu_archs=90a"},         {120, CUDA_13, "-Dgpu_archs=120"},
        {120, CUDA_12, "build with a newer one"},
    };
    for (int i = 0; i < COUNT_OF(CASES); i++) {
        const voxen_advice advice =
            voxen_advise_on_card(CASES[i].card, CASES[i].known, COUNT_OF(CUDA_12));
        EXPECT(strstr(advice.text, CASES[i].words), "sm_%d: %s", CASES[i].card, advice.text);
    }
}
