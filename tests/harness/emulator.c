/* Starts programs through the emulator that VOXEN_TEST_EMULATOR names, if it is set.
 *
 * Criterion starts the test program anew for each test, and tests start the command. The kernel
 * runs neither if they were built for another processor, unless an administrator has registered an
 * emulator. So in a cross build these two functions take the place of the C library's.
 */
#include <dlfcn.h>
#include <errno.h>
#include <spawn.h>
#include <stdbool.h>
#include <stdlib.h>
#include <unistd.h>

enum { MAX_WORDS = 128 };

typedef struct command {
    const char *path;
    char *words[MAX_WORDS];
} command;

/* False if there are too many arguments. It allocates nothing, since it runs after a fork. */
static bool emulate(command *line, const char *path, char *const arguments[])
{
    char *emulator = getenv("VOXEN_TEST_EMULATOR");
    int count = 0;
    line->path = emulator ? emulator : path;
    if (emulator)
        line->words[count++] = emulator;
    line->words[count++] = emulator ? (char *)path : arguments[0];
    for (int i = 1; count < MAX_WORDS; i++) {
        line->words[count++] = arguments[i];
        if (!arguments[i])
            return true;
    }
    return false;
}

int execve(const char *path, char *const argv[], char *const envp[])
{
    __typeof__(execve) *original = dlsym(RTLD_NEXT, "execve");
    command line;
    if (emulate(&line, path, argv))
        return original(line.path, line.words, envp);
    errno = E2BIG;
    return -1;
}

int posix_spawn(pid_t *pid, const char *path, const posix_spawn_file_actions_t *file_actions,
                const posix_spawnattr_t *attrp, char *const argv[], char *const envp[])
{
    __typeof__(posix_spawn) *original = dlsym(RTLD_NEXT, "posix_spawn");
    command line;
    if (!emulate(&line, path, argv))
        return E2BIG;
    return original(pid, line.path, file_actions, attrp, line.words, envp);
}
