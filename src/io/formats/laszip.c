/* Headers and points pass from LASzip's reader to its writer unseen, so its structs, and with them
 * its header files, are not needed. */
#include "laszip.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define LIBRARY_NAME "liblaszip.so.8"

/* Each returns 0 for success. */
#define FOR_EACH_FUNCTION(X)                                                                       \
    X(create, void **)                                                                             \
    X(get_error, void *, char **)                                                                  \
    X(open_reader, void *, const char *, int *)                                                    \
    X(get_header_pointer, void *, void **)                                                         \
    X(get_point_pointer, void *, void **)                                                          \
    X(read_point, void *)                                                                          \
    X(close_reader, void *)                                                                        \
    X(set_header, void *, const void *)                                                            \
    X(request_native_extension, void *, int)                                                       \
    X(open_writer, void *, const char *, int)                                                      \
    X(set_point, void *, const void *)                                                             \
    X(write_point, void *)                                                                         \
    X(close_writer, void *)

enum { PATH_SIZE = 32 };

typedef struct conversion {
#define DECLARE(name, ...) int (*(name))(__VA_ARGS__);
    FOR_EACH_FUNCTION(DECLARE)
    void *reader, *writer;
    voxen_error *error;
} conversion;

static voxen_status load(conversion *job)
{
    const char *chosen = getenv("VOXEN_LASZIP");
    void *library = dlopen(chosen ? chosen : LIBRARY_NAME, RTLD_NOW);
#ifdef VOXEN_SETUP_LASZIP
    if (!library && !chosen)
        library = dlopen(VOXEN_SETUP_LASZIP "/" LIBRARY_NAME, RTLD_NOW);
#endif
    char in_conda[PATH_MAX];
    if (!library && !chosen && getenv("CONDA_PREFIX") &&
        snprintf(in_conda, PATH_MAX, "%s/lib/" LIBRARY_NAME, getenv("CONDA_PREFIX")) < PATH_MAX)
        library = dlopen(in_conda, RTLD_NOW);
    if (!library)
        return io_fail(
            job->error, VOXEN_ERR_UNSUPPORTED,
            "LAZ needs the LASzip library, but %s does not load. Run tools/setup laz, or "
            "install liblaszip8 (Ubuntu, Debian 13) or conda-forge's laszip; "
            "VOXEN_LASZIP may name the file",
            chosen ? chosen : LIBRARY_NAME);
#define LOOK_UP(name, ...)                                                                         \
    job->name = dlsym(library, "laszip_" #name);                                                   \
    if (!job->name)                                                                                \
        return io_fail(job->error, VOXEN_ERR_UNSUPPORTED, "this LASzip lacks laszip_" #name);
    FOR_EACH_FUNCTION(LOOK_UP)
    return VOXEN_OK;
}

voxen_status voxen_laszip_check(voxen_error *error)
{
    return load(&(conversion){.error = error});
}

static voxen_status complain(const conversion *job, void *handle, const char *function)
{
    char *text = NULL;
    job->get_error(handle, &text);
    return io_damaged(job->error,
                      "the compressed points are damaged, or too odd for LASzip: %s: %s", function,
                      text ? text : "");
}

#define TRY_LASZIP(function, handle, ...)                                                          \
    do {                                                                                           \
        if (job->function(handle, ##__VA_ARGS__) != 0)                                             \
            return complain(job, handle, #function);                                               \
    } while (0)

static voxen_status convert(conversion *job, int to, int from, uint64_t points, bool compress)
{
    char to_path[PATH_SIZE], from_path[PATH_SIZE];
    snprintf(to_path, sizeof to_path, "/proc/self/fd/%d", to);
    snprintf(from_path, sizeof from_path, "/proc/self/fd/%d", from);
    if (job->create(&job->reader) != 0 || job->create(&job->writer) != 0)
        return io_no_memory(job->error);
    int is_compressed;
    void *header, *point;
    TRY_LASZIP(open_reader, job->reader, from_path, &is_compressed);
    TRY_LASZIP(get_header_pointer, job->reader, &header);
    TRY_LASZIP(get_point_pointer, job->reader, &point);
    TRY_LASZIP(set_header, job->writer, header);
    TRY_LASZIP(request_native_extension, job->writer, true);
    TRY_LASZIP(open_writer, job->writer, to_path, compress);
    for (uint64_t i = 0; i < points; i++) {
        TRY_LASZIP(read_point, job->reader);
        TRY_LASZIP(set_point, job->writer, point);
        TRY_LASZIP(write_point, job->writer);
    }
    TRY_LASZIP(close_writer, job->writer);
    TRY_LASZIP(close_reader, job->reader);
    return VOXEN_OK;
}

typedef struct outcome {
    voxen_status status;
    voxen_error error;
} outcome;

/* A crash is the child's own business, whatever handlers the program has. */
static void restore_crashes(void)
{
    static const int crashes[] = {SIGSEGV, SIGBUS, SIGFPE, SIGABRT, SIGILL};
    for (int i = 0; i < COUNT_OF(crashes); i++)
        signal(crashes[i], SIG_DFL);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
}

/* LASzip leaks, and damaged data can crash it, so it runs in a child process. */
voxen_status voxen_laszip_convert(int to, int from, uint64_t points, bool compress,
                                  voxen_error *error)
{
    conversion job = {.error = error};
    IO_TRY(load(&job));
    outcome *shared =
        mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED)
        return io_no_memory(error);
    job.error = &shared->error;
    shared->status = io_damaged(job.error, "the compressed points are damaged: LASzip crashed");
    const pid_t child = fork();
    if (child == 0) {
        restore_crashes();
        shared->status = convert(&job, to, from, points, compress);
        _exit(0);
    }
    if (child < 0)
        shared->status =
            io_fail(job.error, VOXEN_ERR_IO, "cannot start LASzip: %s", strerror(errno));
    while (child > 0 && waitpid(child, NULL, 0) < 0 && errno == EINTR)
        continue;
    const voxen_status status = shared->status;
    if (status != VOXEN_OK)
        voxen_io_say(error, "%s", shared->error.message);
    munmap(shared, sizeof *shared);
    return status;
}
