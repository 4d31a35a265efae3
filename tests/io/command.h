/* Running the voxen command. */
#ifndef TESTS_IO_COMMAND_H
#define TESTS_IO_COMMAND_H

#include "harness/files.h"

/* For --device. */
const char *device_of(const voxen_context *ctx);

test_outcome succeed(const char *arguments);
void expect_words(const char *text, const char *words);
void expect_failure(const char *arguments, int status, const char *words);

/* The JSON text at a path such as "results/0/status" in the output of --json. */
const char *json_at(test_outcome outcome, const char *path);

/* These two read the output of --json. */
double number_in(test_outcome outcome, const char *key);
void expect_every_operator(test_outcome outcome);

#endif
