/* Reading clouds in tests. What is returned lives until the scope closes. */
#ifndef TESTS_IO_CLOUDS_H
#define TESTS_IO_CLOUDS_H

#include "harness/files.h"
#include "voxen/io.h"

voxen_cloud *own_cloud(voxen_cloud *cloud);

/* Keeps the file, and reads its label file too. */
voxen_cloud *read_cloud(const char *path);

const voxen_field *field_of(const voxen_cloud *cloud, const char *name);
double value_at(const voxen_cloud *cloud, const char *name, int64_t point);

/* The file's columns, with commas between them. */
const char *columns_of(const voxen_cloud *cloud);

/* Returns what was written. */
test_bytes write_cloud(const voxen_cloud *cloud, const char *path);

void add_values(voxen_cloud *cloud, const char *name, voxen_field_type type, const double *values);

void expect_refused(const char *path, test_bytes content, const char *words);

/* The two have the same positions, and `copy` has every field of `original`, bit for bit. */
void expect_same_cloud(const voxen_cloud *copy, const voxen_cloud *original);

/* Copies a small file into the folder VOXEN_TEST_SEEDS, if that is set, for the fuzzers. */
void keep_as_seed(const char *path, const char *ending);

#endif
