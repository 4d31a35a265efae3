/* A context under test. Its memory arrives full of NaN, between guards that are checked. */
#ifndef TOOLS_FUZZ_DEVICE_H
#define TOOLS_FUZZ_DEVICE_H

#include "case.h"

enum { POISON = 0x7ff7 }; /* Repeated, it is NaN in every floating-point type, and a huge i32. */
enum { DEVICE_STREAMS = 3 };

typedef struct fuzz_device {
    voxen_context *ctx;
    voxen_context *source; /* Gives `ctx` its memory. */
    voxen_matrix poison;
    void *streams[DEVICE_STREAMS]; /* Null on a CPU. */
    bool usable[VOXEN_ROUTE_COUNT];
    int64_t blocks;    /* In use. */
    int64_t countdown; /* If positive, the allocation that takes it to zero is refused. */
    int64_t refusals;
    int64_t bad_guards; /* Found so far. */
} fuzz_device;

/* `device` must stay where it is. The caller closes it, even after a failure. Only one of
 * several should use the default stream, or they would wait for each other. */
cli_status fuzz_device_open(fuzz_device *device, const cli_device *choice, bool default_stream);
void fuzz_device_close(fuzz_device *device);

#endif
