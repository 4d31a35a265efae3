/* Running a case in all its roles, and comparing the results. */
#ifndef TOOLS_FUZZ_JUDGE_H
#define TOOLS_FUZZ_JUDGE_H

#include "trial.h"

typedef struct coverage {
    int64_t cases;
    int64_t refused; /* Both sides gave the same error, such as a coordinate beyond int32. */
    int64_t large;   /* With more tiles than any GPU has blocks. */
    int64_t independent_checks;
    int64_t ops[OP_COUNT];
    int64_t routes[VOXEN_ROUTE_COUNT];
} coverage;

typedef struct judge {
    fuzz_device device;
    voxen_context *reference;
    const voxen_matrix *scan;
    coverage covered;
    char reason[2 * COMPLAINT_SIZE]; /* Why the latest case failed. */
} judge;

bool judge_passes(judge *court, const fuzz_case *item);

/* Replaces a failing case by a simpler one that fails too, and leaves that one's reason. */
void judge_shrink(judge *court, fuzz_case *item);

#endif
