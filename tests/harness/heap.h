/* Counting allocations on the host's heap, by anything in the process. */
#ifndef TESTS_HARNESS_HEAP_H
#define TESTS_HARNESS_HEAP_H

#include <stdint.h>

/* Those that this thread has made so far. */
int64_t test_heap_calls(void);

#endif
