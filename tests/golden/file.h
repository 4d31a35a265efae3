/* Reads the cases recorded from MinkowskiEngine. Everything lasts until the scope closes. */
#ifndef TESTS_GOLDEN_FILE_H
#define TESTS_GOLDEN_FILE_H

#include "harness/matrix.h"

#include <jansson.h>

typedef struct golden_case {
    json_t *header;
    const char *data;
    size_t data_bytes;
    json_t *steps;
    json_t *same_map_as;
    bool sorted; /* Any order of output rows is right, and the stored ones are sorted. */
    double tolerance;
} golden_case;

golden_case golden_read(const char *path);

/* A tensor, with its last axis as the columns and the others as the rows. The name is a format. */
test_values golden_tensor(const golden_case *file, const char *format, ...) TEST_PRINTF(2);

/* One row. */
test_values golden_shape(const golden_case *file, const char *name);

bool golden_is_real(const golden_case *file, const char *name);

/* How many tensors have names that start with "expect.", leaving out PyTorch's batch counters. */
int golden_expectations(const golden_case *file);

#endif
