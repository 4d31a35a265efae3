/* What the parts of `voxen doctor` share. */
#ifndef TOOLS_COMMAND_DOCTOR_DOCTOR_H
#define TOOLS_COMMAND_DOCTOR_DOCTOR_H

#include "command/cli.h"

typedef enum verdict {
    VERDICT_OK,
    VERDICT_NOTE,    /* Something is missing, and everything works without it. */
    VERDICT_PROBLEM, /* Its text includes the remedy. */
} verdict;

typedef struct checkup {
    json_t *findings; /* Null if they are printed instead. */
    int problems;
} checkup;

void doctor_report(checkup *visit, verdict kind, const char *topic, const char *format, ...)
    CLI_PRINTF(4);

/* Runs every operator, every usable route and a few training steps against the reference. */
void doctor_self_test(checkup *visit, const char *topic, const cli_device *device);

#endif
