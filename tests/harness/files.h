/* Temporary files, and running the programs of this build. A failed call ends the test. */
#ifndef TESTS_HARNESS_FILES_H
#define TESTS_HARNESS_FILES_H

#include "harness/harness.h"

typedef struct test_bytes {
    char *data; /* Followed by a zero byte. */
    size_t size;
} test_bytes;

#define TEST_LITERAL(text) ((test_bytes){(char *)(text), sizeof(text) - 1})

/* Makes a new folder the working one. It is removed when the scope closes. */
void test_enter_folder(void);

/* Returns `path`. */
const char *test_write_file(const char *path, test_bytes content);
test_bytes test_read_file(const char *path);
bool test_same_bytes(test_bytes a, test_bytes b);
int test_count_files(void); /* In the working folder, hidden ones too. */

typedef struct test_outcome {
    int status;
    const char *out, *err;
} test_outcome;

/* Runs a program under the build folder. `arguments` are split at spaces. */
test_outcome test_run(const char *program, const char *arguments);

/* Likewise, but returns its process id at once. It gets no VOXEN_TEST_WRAPPER, so signals reach it.
 */
int test_start(const char *program, const char *arguments);

/* `call` returns `status`, and the message that it leaves in `error` contains `words`. */
#define EXPECT_IO(error, call, status, words)                                                      \
    (EXPECT_INT(call, status) &&                                                                   \
     EXPECT(strstr((error).message, words), "'%s' lacks '%s'", (error).message, words))

#define REQUIRE_IO(error, call) REQUIRE((call) == VOXEN_OK, "%s: %s", #call, (error).message)

#endif
