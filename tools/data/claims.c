#include "claims.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "voxen/io.h"

enum { MAX_LINKS = 40 };

bool resolve_path(char resolved[PATH_MAX], const char *path)
{
    if (realpath(path, resolved))
        return true;
    char rest[2 * PATH_MAX], target[2 * PATH_MAX];
    if (snprintf(rest, PATH_MAX, "%s", path) >= PATH_MAX ||
        !realpath(*path == '/' ? "/" : ".", resolved))
        return false;
    int links = 0;
    for (const char *name = rest; *(name += strspn(name, "/"));) {
        const int length = (int)strcspn(name, "/");
        const size_t folder = strcmp(resolved, "/") == 0 ? 0 : strlen(resolved);
        const bool is_dots = length <= 2 && (int)strspn(name, ".") == length;
        if (is_dots && length == 2)
            strrchr(resolved, '/')[strrchr(resolved, '/') == resolved] = '\0';
        if (!is_dots && (size_t)snprintf(resolved + folder, PATH_MAX - folder, "/%.*s", length,
                                         name) >= PATH_MAX - folder)
            return false;
        name += length;
        const ssize_t size = is_dots ? -1 : readlink(resolved, target, PATH_MAX);
        if (size < 0)
            continue;
        if (++links > MAX_LINKS || snprintf(target + size, PATH_MAX, "%s", name) >= PATH_MAX)
            return false;
        resolved[target[0] == '/' || folder == 0 ? 1 : folder] = '\0';
        name = memcpy(rest, target, strlen(target) + 1);
    }
    return true;
}

/* A file that exists is known by its inode, and another by its path. Returns false for a device,
 * which nothing replaces. */
static bool identify(char key[PATH_MAX], const char *path)
{
    struct stat about;
    if (stat(path, &about) != 0) {
        if (!resolve_path(key, path))
            return false;
        if (stat(key, &about) != 0)
            return true;
    }
    snprintf(key, PATH_MAX, "%llx:%llx", (unsigned long long)about.st_dev,
             (unsigned long long)about.st_ino);
    return S_ISREG(about.st_mode);
}

static cli_status add(claims *self, const char *key, json_t *origin)
{
    self->files = self->files ? self->files : json_object();
    return json_object_set_new_nocheck(self->files, key, origin) == 0 ? CLI_OK : cli_no_memory();
}

cli_status claim_input(claims *self, const char *path)
{
    char key[PATH_MAX];
    return identify(key, path) ? add(self, key, json_true()) : CLI_OK;
}

bool is_claimed(const claims *self, const char *path)
{
    char key[PATH_MAX];
    return identify(key, path) && json_object_get(self->files, key);
}

cli_status claim_clouds(claims *self, const listing *clouds)
{
    for (int64_t i = 0; i < clouds->count; i++) {
        char labels[PATH_MAX];
        CLI_TRY(claim_input(self, clouds->paths[i]));
        if (voxen_cloud_find_label_file(labels, sizeof labels, clouds->paths[i]))
            CLI_TRY(claim_input(self, labels));
    }
    return CLI_OK;
}

cli_status claim_output(claims *self, const char *path, const char *origin)
{
    char key[PATH_MAX];
    if (!identify(key, path))
        return CLI_OK;
    const json_t *earlier = json_object_get(self->files, key);
    if (!earlier)
        return add(self, key, json_string_nocheck(origin));
    if (!json_is_string(earlier))
        return cli_fail("%s: the output would replace an input; choose another name", path);
    if (strncmp(origin, "--", 2) == 0)
        return cli_misuse("%s and %s name the same file", json_string_value(earlier), origin);
    return cli_fail("both %s and %s would become %s", json_string_value(earlier), origin, path);
}

void claims_free(claims *self)
{
    json_decref(self->files);
    self->files = NULL;
}

cli_status check_writable(const char *path)
{
    struct stat about;
    char folder[PATH_MAX];
    const bool exists = stat(path, &about) == 0;
    if (exists && S_ISDIR(about.st_mode))
        return cli_fail("%s: cannot write: it is a folder", path);
    if (exists ? access(path, W_OK) != 0 : errno != ENOENT)
        return cli_fail("%s: cannot write: %s", path, strerror(errno));
    if (exists && !S_ISREG(about.st_mode))
        return CLI_OK;
    /* A file is replaced where it really is. */
    if (!exists || !realpath(path, folder))
        snprintf(folder, sizeof folder, "%s", path);
    char *slash = strrchr(folder, '/');
    *(slash ? slash + 1 : folder) = '\0';
    if (access(slash ? folder : ".", W_OK | X_OK) != 0)
        return cli_fail("%s: cannot write in the folder %s: %s", path, slash ? folder : ".",
                        strerror(errno));
    return CLI_OK;
}
