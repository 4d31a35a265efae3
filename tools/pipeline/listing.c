#include "listing.h"

#include <errno.h>
#include <fts.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "voxen/io.h"

enum { MAX_NOTE_BYTES = 1 << 16 };

cli_status listing_add(listing *list, const char *path)
{
    char **paths = realloc(list->paths, (size_t)(list->count + 1) * sizeof *paths);
    if (!paths)
        return cli_no_memory();
    list->paths = paths;
    paths[list->count] = strdup(path);
    return paths[list->count++] ? CLI_OK : cli_no_memory();
}

static int by_name(const FTSENT **a, const FTSENT **b)
{
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

static cli_status visit(listing *list, FTS *walk, FTSENT *found)
{
    bool named = found->fts_level == FTS_ROOTLEVEL;
    if (!named && found->fts_name[0] == '.') {
        fts_set(walk, found, FTS_SKIP);
        return CLI_OK;
    }
    switch (found->fts_info) {
    case FTS_DNR:
    case FTS_ERR:
    case FTS_NS:
        return cli_fail("%s: cannot open: %s", found->fts_path, strerror(found->fts_errno));
    case FTS_D:
    case FTS_DC:
    case FTS_DP:
        return CLI_OK;
    default:
        return named || voxen_cloud_can_read(found->fts_name) ? listing_add(list, found->fts_path)
                                                              : CLI_OK;
    }
}

static bool is_note(const char *path, bool among_kitti_scans)
{
    if (!cli_ends_with(path, ".txt") && !cli_ends_with(path, ".csv") &&
        !cli_ends_with(path, ".tsv"))
        return false;
    struct stat about;
    if (among_kitti_scans || stat(path, &about) != 0 || about.st_size > MAX_NOTE_BYTES)
        return among_kitti_scans;
    voxen_cloud *cloud;
    voxen_error error;
    const voxen_status status = voxen_cloud_read(&cloud, path, NULL, &error);
    voxen_cloud_destroy(cloud);
    return status != VOXEN_OK && strstr(error.message, ": holds no points");
}

static void drop_notes(listing *list)
{
    bool has_kitti_scans = false;
    for (int64_t i = 0; i < list->count; i++)
        has_kitti_scans |=
            strstr(list->paths[i], "velodyne/") && cli_ends_with(list->paths[i], ".bin");
    int64_t kept = 0;
    for (int64_t i = 0; i < list->count; i++) {
        if (!is_note(list->paths[i], has_kitti_scans)) {
            list->paths[kept++] = list->paths[i];
            continue;
        }
        if (!has_kitti_scans)
            fprintf(stderr, "Leaving out %s, which holds no points\n", list->paths[i]);
        free(list->paths[i]);
    }
    list->count = kept;
}

cli_status listing_find(listing *list, const char *path)
{
    char *roots[] = {(char *)path, NULL};
    FTS *walk = fts_open(roots, FTS_LOGICAL, by_name);
    if (!walk)
        return cli_fail("%s: cannot open: %s", path, strerror(errno));
    cli_status status = CLI_OK;
    for (FTSENT *found; status == CLI_OK && (found = fts_read(walk));)
        status = visit(list, walk, found);
    fts_close(walk);
    CLI_TRY(status);
    if (list->count != 1 || strcmp(list->paths[0], path) != 0)
        drop_notes(list);
    if (list->count == 0)
        return cli_fail("%s: the folder holds no clouds; 'voxen info --help' lists the formats",
                        path);
    return CLI_OK;
}

void listing_free(listing *list)
{
    for (int64_t i = 0; i < list->count; i++)
        free(list->paths[i]);
    free(list->paths);
    *list = (listing){0};
}
