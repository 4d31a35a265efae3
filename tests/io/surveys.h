/* Surveys, and a model whose right answers follow from a rule. */
#ifndef TESTS_IO_SURVEYS_H
#define TESTS_IO_SURVEYS_H

#include "io/command.h"
#include "io/las.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define CPU " --device cpu --threads 1"
#define QUICK " --network small --batch 1 --crop 32 --learning-rate 0.02" CPU

enum { TOWN_POINTS = 6000, RULE_GROUND = 2, RULE_HIGH = 6, RULE_BRIGHT = 40 };

/* Writes a model of the first release, or with `has_data` one that learnt from the towns in metres.
 * It calls a voxel RULE_BRIGHT if its intensity is over 2,000, and else RULE_HIGH if it is 1.5 m
 * above the ground, and else RULE_GROUND. */
void write_rule_model(const char *path, bool has_data);

/* Enters a new folder with that model, "m", and "town.las", whose points it returns. */
town_point *enter_town(void);

/* LAS 1.4 in these units, which WKT declares unless they are 0. */
void write_survey(const char *path, const town_point *points, int64_t count, double horizontal,
                  double vertical);

/* How many of the first `count` points differ in their labels. */
int64_t count_changed_labels(const char *path, const char *other, int64_t count);

void make_folder(const char *path);
bool exists(const char *path);
void expect_no_warning(test_outcome outcome);

#endif
