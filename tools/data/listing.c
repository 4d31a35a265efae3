#include "listing.h"

#include <errno.h>
#include <fts.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "voxen/io.h"

enum { MAX_NOTE_BYTES = 1 << 16, NAMED_OF_A_KIND = 10 };

/* The search of one path. */
typedef struct search {
    listing *list;
    listing found;
    json_t *left_out; /* How many files of each ending. */
} search;

cli_status listing_add(listing *list, const char *path)
{
    if (list->count == list->capacity) {
        char **paths = realloc(list->paths, (size_t)(2 * list->count + 1) * sizeof *paths);
        if (!paths)
            return cli_no_memory();
        list->paths = paths;
        list->capacity = 2 * list->count + 1;
    }
    list->paths[list->count] = strdup(path);
    return list->paths[list->count++] ? CLI_OK : cli_no_memory();
}

static cli_status pass_over(search *self, const char *path, const char *reason)
{
    const char *dot = strrchr(path, '.'), *ending = dot && !strchr(dot, '/') ? dot : "";
    const json_int_t earlier = json_integer_value(json_object_get(self->left_out, ending));
    if (earlier < NAMED_OF_A_KIND)
        cli_print(stderr, "Leaving out %s, which %s\n", path, reason);
    listing *list = self->list;
    list->passed_over = list->passed_over ? list->passed_over : json_array();
    return json_object_set_new_nocheck(self->left_out, ending, json_integer(earlier + 1)) == 0 &&
                   json_array_append_new(list->passed_over, cli_json_text(path)) == 0
               ? CLI_OK
               : cli_no_memory();
}

static int by_name(const FTSENT **a, const FTSENT **b)
{
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

/* One of a format that needs converting counts too, so that reading it says how. */
static bool is_cloud(const char *path)
{
    voxen_cloud *none;
    return voxen_cloud_can_read(path) ||
           voxen_cloud_read(&none, path, NULL, NULL) == VOXEN_ERR_UNSUPPORTED;
}

static cli_status visit(search *self, FTS *walk, FTSENT *found)
{
    const char *path = found->fts_path;
    const bool named = found->fts_level == FTS_ROOTLEVEL;
    if (found->fts_info == FTS_DP)
        return CLI_OK;
    if (!named && found->fts_name[0] == '.') {
        fts_set(walk, found, FTS_SKIP);
        return pass_over(self, path, "is hidden");
    }
    switch (found->fts_info) {
    case FTS_DNR:
    case FTS_ERR:
    case FTS_NS:
        if (named && found->fts_info == FTS_NS && voxen_cloud_can_read(path))
            return listing_add(&self->found, path); /* It fails when read, and others go on. */
        return cli_fail("%s: cannot open: %s", path, strerror(found->fts_errno));
    case FTS_D:
        return CLI_OK;
    case FTS_DC:
        return pass_over(self, path, "leads back to a folder above it");
    default:
        if (named || is_cloud(path))
            return listing_add(&self->found, path);
        const bool holds_labels = voxen_cloud_can_write(path, NULL);
        return holds_labels ? CLI_OK : pass_over(self, path, "is of no format of clouds");
    }
}

static bool is_table(const char *path)
{
    return cli_ends_with(path, ".txt") || cli_ends_with(path, ".csv") ||
           cli_ends_with(path, ".tsv");
}

static bool is_note(const char *path)
{
    struct stat about;
    if (stat(path, &about) != 0 || about.st_size > MAX_NOTE_BYTES)
        return false;
    voxen_cloud *cloud;
    voxen_error error;
    const voxen_status status = voxen_cloud_read(&cloud, path, NULL, &error);
    voxen_cloud_destroy(cloud);
    return status != VOXEN_OK && strstr(error.message, ": holds no points");
}

static cli_status add_once(listing *list, const char *path)
{
    if (json_object_get(list->known, path))
        return CLI_OK;
    list->known = list->known ? list->known : json_object();
    if (json_object_set_new_nocheck(list->known, path, json_true()) != 0)
        return cli_no_memory();
    return listing_add(list, path);
}

static cli_status keep_clouds(search *self, const char *root)
{
    const listing *found = &self->found;
    bool has_kitti_scans = false, has_clouds = false;
    for (int64_t i = 0; i < found->count; i++)
        has_kitti_scans |=
            strstr(found->paths[i], "velodyne/") && cli_ends_with(found->paths[i], ".bin");
    for (int64_t i = 0; i < found->count; i++) {
        const char *path = found->paths[i];
        if (strcmp(path, root) != 0 && is_table(path) && (has_kitti_scans || is_note(path))) {
            CLI_TRY(pass_over(self, path,
                              has_kitti_scans ? "is text among KITTI scans" : "holds no points"));
            continue;
        }
        CLI_TRY(add_once(self->list, path));
        has_clouds = true;
    }
    const char *ending;
    json_t *count;
    json_object_foreach (self->left_out, ending, count)
        if (json_integer_value(count) > NAMED_OF_A_KIND)
            cli_print(stderr, "Leaving out %lld files with the ending '%s' in all\n",
                      json_integer_value(count), ending);
    return has_clouds
               ? CLI_OK
               : cli_fail("%s: the folder holds no clouds; 'voxen info --help' lists the formats",
                          root);
}

cli_status listing_find(listing *list, const char *path)
{
    char *roots[] = {(char *)path, NULL};
    FTS *walk = fts_open(roots, FTS_LOGICAL, by_name);
    if (!walk)
        return cli_fail("%s: cannot open: %s", path, strerror(errno));
    search self = {list, .left_out = json_object()};
    cli_status status = CLI_OK;
    for (FTSENT *found; status == CLI_OK && (found = fts_read(walk));)
        status = visit(&self, walk, found);
    fts_close(walk);
    if (status == CLI_OK)
        status = keep_clouds(&self, path);
    listing_free(&self.found);
    json_decref(self.left_out);
    return status;
}

cli_status listing_find_all(listing *list, const cli_list *paths)
{
    for (int64_t i = 0; i < paths->count; i++)
        CLI_TRY(listing_find(list, paths->items[i]));
    return CLI_OK;
}

void listing_free(listing *list)
{
    for (int64_t i = 0; i < list->count; i++)
        free(list->paths[i]);
    free(list->paths);
    json_decref(list->known);
    json_decref(list->passed_over);
    *list = (listing){0};
}

json_t *listing_start_report(json_t *reports, const char *path)
{
    json_t *report =
        reports ? json_pack("{so s[]}", "input", cli_json_text(path), "warnings") : NULL;
    if (json_array_append_new(reports, report) != 0)
        report = NULL;
    cli_record_messages(report);
    return report;
}

void listing_end_report(json_t *report, const char *status)
{
    json_object_set_new(report, "status", json_string(status));
    cli_record_messages(NULL);
}

json_t *listing_add_reports(json_t *result, json_t *reports, const listing *list)
{
    json_t *left_out = list->passed_over ? json_incref(list->passed_over) : json_array();
    if (json_object_set_new(result, "passed_over", left_out) == 0 &&
        json_object_set(result, "results", reports) == 0)
        return result;
    json_decref(result);
    return NULL;
}
