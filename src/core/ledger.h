/* Passes on a GPU that never wait for a row count.
 *
 * While a context has a ledger, fetching a set pads it instead: the host takes it to have the most
 * rows that it may have, and those past its true count get the batch index -1. They have no
 * neighbours and are nobody's neighbour, so their features mean nothing and reach no true row.
 * The device makes the checks that the host would, and reports to the host's memory. A set that
 * fails one is emptied, and so is the first set of the pass.
 */
#ifndef VOXEN_CORE_LEDGER_H
#define VOXEN_CORE_LEDGER_H

#include "core/maps.h"

enum { VOXEN_LEDGER_SETS = 64, VOXEN_PADDING_BATCH = -1 };

typedef enum voxen_fault_kind {
    VOXEN_NO_FAULT,
    VOXEN_FAULT_POINTS, /* The value of these two is the count. */
    VOXEN_FAULT_ROWS,
    VOXEN_FAULT_FAR,   /* A coordinate is beyond the back end's fast tables. */
    VOXEN_FAULT_SHAPE, /* A row of the first set is outside the ledger's shape, */
    VOXEN_FAULT_DENSE, /* or one of an output is outside its dense array. */
    VOXEN_FAULT_NOT_FINITE,
} voxen_fault_kind;

/* It is written as one word. */
typedef struct __attribute__((aligned(8))) voxen_fault {
    int32_t kind, value;
} voxen_fault;

typedef struct voxen_report {
    voxen_fault fault;               /* The first since the host cleared it. */
    int32_t rows[VOXEN_LEDGER_SETS]; /* Of the latest pass's sets, in the order of their padding. */
} voxen_report;

typedef struct voxen_ledger {
    int32_t row_limit;
    const int32_t *shape;                     /* On the host. May be null. */
    int32_t expected_rows[VOXEN_LEDGER_SETS]; /* They choose among kernels with equal results. */

    /* Of the current pass. */
    const int32_t *points; /* On the device; it must be from 0 to `point_limit`. May be null. */
    int32_t point_limit;
    int32_t set_count;
    voxen_set_summary *first;
    const voxen_coord_set *results; /* That of the current step, whose padding may be skipped. */
} voxen_ledger;

#endif
