#include "harness/files.h"

#include <dirent.h>
#include <fcntl.h>
#include <ftw.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_ARGUMENTS = 48, MAX_OPEN_FOLDERS = 16 };

static int remove_entry(const char *path, const struct stat *about, int kind, struct FTW *place)
{
    (void)about, (void)kind, (void)place;
    return remove(path);
}

static void remove_folder(void *path)
{
    EXPECT(chdir("/") == 0 && nftw(path, remove_entry, MAX_OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS) == 0,
           "cannot remove %s", (char *)path);
}

void test_enter_folder(void)
{
    const char *parent = getenv("TMPDIR");
    char *path = test_format("%s/voxen-test-XXXXXX", parent ? parent : "/tmp");
    REQUIRE(mkdtemp(path) && chdir(path) == 0, "cannot create %s", path);
    test_defer(remove_folder, path);
}

const char *test_write_file(const char *path, test_bytes content)
{
    FILE *file = fopen(path, "wb");
    REQUIRE(file, "cannot create %s", path);
    const size_t written = fwrite(content.data, 1, content.size, file);
    REQUIRE(fclose(file) == 0 && written == content.size, "cannot write %s", path);
    return path;
}

test_bytes test_read_file(const char *path)
{
    struct stat about;
    FILE *file = fopen(path, "rb");
    REQUIRE(file && fstat(fileno(file), &about) == 0, "cannot open %s", path);
    test_bytes content = {test_alloc(about.st_size + 1, 1), 0};
    content.size = fread(content.data, 1, (size_t)about.st_size, file);
    fclose(file);
    return content;
}

bool test_same_bytes(test_bytes a, test_bytes b)
{
    return a.size == b.size && memcmp(a.data, b.data, a.size) == 0;
}

int test_count_files(void)
{
    DIR *folder = opendir(".");
    REQUIRE(folder, "cannot list the folder");
    int count = 0;
    while (readdir(folder))
        count++;
    closedir(folder);
    return count - 2;
}

static const char *const logs[] = {[STDOUT_FILENO] = ".out", [STDERR_FILENO] = ".err"};

static int start(char *wrapper, const char *program, const char *arguments)
{
    char *path = test_format("%s", test_build_path(program));
    char *given[MAX_ARGUMENTS + 2] = {wrapper, path};
    char *rest = test_format("%s", arguments);
    for (int i = 2; i <= MAX_ARGUMENTS; i++)
        given[i] = strtok_r(rest, " ", &rest);
    char **words = given[0] ? given : given + 1;

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    for (int stream = STDOUT_FILENO; stream <= STDERR_FILENO; stream++)
        posix_spawn_file_actions_addopen(&actions, stream, logs[stream],
                                         O_WRONLY | O_CREAT | O_TRUNC, S_IRUSR | S_IWUSR);
    pid_t child;
    int status = posix_spawn(&child, words[0], &actions, NULL, words, environ);
    posix_spawn_file_actions_destroy(&actions);
    REQUIRE(status == 0, "cannot run %s", path);
    return child;
}

int test_start(const char *program, const char *arguments)
{
    return start(NULL, program, arguments);
}

test_outcome test_run(const char *program, const char *arguments)
{
    int status;
    const int child = start(getenv("VOXEN_TEST_WRAPPER"), program, arguments);
    REQUIRE(waitpid(child, &status, 0) > 0, "cannot wait for %s", program);

    const test_outcome outcome = {WEXITSTATUS(status), test_read_file(logs[STDOUT_FILENO]).data,
                                  test_read_file(logs[STDERR_FILENO]).data};
    unlink(logs[STDOUT_FILENO]);
    unlink(logs[STDERR_FILENO]);
    REQUIRE(WIFEXITED(status) && !strstr(outcome.err, "Sanitizer") &&
                !strstr(outcome.err, "runtime error"),
            "'%s %s' crashed: %s", program, arguments, outcome.err);
    return outcome;
}
