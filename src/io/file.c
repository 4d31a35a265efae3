/* Reading a whole file, and replacing one atomically. */
#include "support.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { NEW_FILE_MODE = 0666, PERMISSION_BITS = 0777, MAX_NAME_ATTEMPTS = 1000 };

static voxen_status system_failure(voxen_error *error, const char *action)
{
    return io_fail(error, VOXEN_ERR_IO, "cannot %s: %s", action, strerror(errno));
}

static voxen_status read_all(io_bytes *bytes, int file, voxen_error *error)
{
    struct stat about;
    if (fstat(file, &about) != 0)
        return system_failure(error, "read");
    if (!S_ISREG(about.st_mode))
        return io_fail(error, VOXEN_ERR_IO, "is %s, not a file",
                       S_ISDIR(about.st_mode) ? "a folder" : "a device or pipe");
    size_t size = (size_t)about.st_size;
    bytes->data = malloc(size + 1);
    if (!bytes->data)
        return io_no_memory(error);
    while (bytes->size < size) {
        ssize_t got = read(file, bytes->data + bytes->size, size - bytes->size);
        if (got == 0)
            return io_fail(error, VOXEN_ERR_IO, "the file shrank while it was being read");
        if (got < 0 && errno != EINTR)
            return system_failure(error, "read");
        bytes->size += got > 0 ? (size_t)got : 0;
    }
    bytes->data[size] = '\0';
    return VOXEN_OK;
}

voxen_status voxen_io_read_file(io_bytes *bytes, const char *path, voxen_error *error)
{
    *bytes = (io_bytes){0};
    /* Without O_NONBLOCK, opening a pipe would wait for a writer. */
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0)
        return system_failure(error, "open");
    voxen_status status = read_all(bytes, file, error);
    close(file);
    if (status != VOXEN_OK) {
        free(bytes->data);
        *bytes = (io_bytes){0};
    }
    return status;
}

bool voxen_io_map_file(io_bytes *bytes, const char *path)
{
    struct stat about;
    const int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    void *data = file >= 0 && fstat(file, &about) == 0 && S_ISREG(about.st_mode)
                     ? mmap(NULL, (size_t)about.st_size, PROT_READ, MAP_PRIVATE, file, 0)
                     : MAP_FAILED;
    if (file >= 0)
        close(file);
    if (data != MAP_FAILED)
        *bytes = (io_bytes){data, (size_t)about.st_size};
    return data != MAP_FAILED;
}

/* Closes `file`. */
static voxen_status fill(int file, bool to_disk, io_writer writer, const void *content,
                         voxen_error *error)
{
    FILE *stream = fdopen(file, "wb");
    if (!stream) {
        close(file);
        return io_no_memory(error);
    }
    voxen_status status = writer(stream, content, error);
    if (fflush(stream) != 0 || ferror(stream) || (to_disk && fsync(file) != 0))
        status = system_failure(error, "write");
    if (fclose(stream) != 0 && status == VOXEN_OK)
        status = system_failure(error, "write");
    return status;
}

static int folder_length(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? (int)(slash + 1 - path) : 0;
}

/* A file that is being written. Where the file system allows, it has no name until it is whole, so
 * that nothing is left of it however the program ends. */
typedef struct draft {
    int file;
    char descriptor[sizeof "/proc/self/fd/2147483647"]; /* Empty if it has a name from the start. */
    char name[PATH_MAX];
} draft;

static bool link_draft(const draft *self, const char *path)
{
    return linkat(AT_FDCWD, self->descriptor, AT_FDCWD, path, AT_SYMLINK_FOLLOW) == 0;
}

/* Gives it a hidden name beside `path`. Unlike mkstemp(), this leaves permissions to the umask. */
static bool name_draft(draft *self, const char *path)
{
    for (int attempt = 0; attempt < MAX_NAME_ATTEMPTS; attempt++) {
        if (snprintf(self->name, PATH_MAX, "%.*s.voxen-%ld-%d.partial", folder_length(path), path,
                     (long)getpid(), attempt) >= PATH_MAX) {
            errno = ENAMETOOLONG;
            break;
        }
        if (!self->descriptor[0])
            self->file = open(self->name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, NEW_FILE_MODE);
        if (self->descriptor[0] ? link_draft(self, self->name) : self->file >= 0)
            return true;
        if (errno != EEXIST)
            break;
    }
    self->name[0] = '\0';
    return false;
}

static bool open_draft(draft *self, const char *path)
{
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%.*s.", folder_length(path), path);
    self->file = access("/proc/self/fd", X_OK) == 0
                     ? open(folder, O_WRONLY | O_TMPFILE | O_CLOEXEC, NEW_FILE_MODE)
                     : -1;
    if (self->file < 0)
        return name_draft(self, path);
    snprintf(self->descriptor, sizeof self->descriptor, "/proc/self/fd/%d", self->file);
    return true;
}

/* A link cannot replace a file, so that takes a name and a rename. */
static bool publish(draft *self, const char *path)
{
    if (self->descriptor[0] && link_draft(self, path))
        return true;
    return (self->name[0] || name_draft(self, path)) && rename(self->name, path) == 0;
}

voxen_status voxen_io_write_file(const char *path, io_writer writer, const void *content,
                                 voxen_error *error)
{
    struct stat old;
    bool exists = stat(path, &old) == 0;
    if (exists && !S_ISREG(old.st_mode)) {
        /* A device or pipe must be written to, not replaced. A folder fails to open. */
        int device = open(path, O_WRONLY | O_CLOEXEC);
        return device < 0 ? system_failure(error, "write")
                          : fill(device, false, writer, content, error);
    }

    /* A link keeps pointing at the file, and a read-only file stays protected. */
    char resolved[PATH_MAX];
    if (exists && (access(path, W_OK) != 0 || !realpath(path, resolved)))
        return system_failure(error, "write");
    const char *target = exists ? resolved : path;

    draft made = {0};
    if (!open_draft(&made, target))
        return system_failure(error, "write");
    if (exists)
        (void)fchmod(made.file, old.st_mode & PERMISSION_BITS); /* Some file systems have none. */
    const int copy = fcntl(made.file, F_DUPFD_CLOEXEC, 0);
    voxen_status status =
        copy < 0 ? system_failure(error, "write") : fill(copy, true, writer, content, error);
    if (status == VOXEN_OK && !publish(&made, target))
        status = system_failure(error, "write");
    if (status != VOXEN_OK && made.name[0])
        unlink(made.name);
    close(made.file);
    return status;
}
