#include "destinations.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "writing.h"

#define COPC ".copc"

static bool is_folder(const char *path)
{
    struct stat about;
    return stat(path, &about) == 0 && S_ISDIR(about.st_mode);
}

static bool fills_folder(const destinations *self)
{
    return self->operands.count > 1 || self->list_files.count ||
           is_folder(self->operands.items[0]) || is_folder(self->output) ||
           cli_ends_with(self->output, "/");
}

static cli_status add_line(cli_list *paths, const char *line)
{
    const size_t length = strcspn(line, "\r\n");
    const char *path = cli_lasting_text(line, length);
    if (!path)
        return cli_no_memory();
    return length ? cli_list_add(paths, path) : CLI_OK;
}

static cli_status read_list(destinations *self, const char *path)
{
    FILE *file = fopen(path, "r");
    if (!file)
        return cli_fail("%s: cannot open: %s", path, strerror(errno));
    char *line = NULL;
    size_t size = 0;
    cli_status status = claim_input(&self->files, path);
    while (status == CLI_OK && getline(&line, &size, file) >= 0)
        status = add_line(&self->operands, line);
    if (status == CLI_OK && ferror(file))
        status = cli_fail("%s: cannot read: %s", path, strerror(errno));
    free(line);
    fclose(file);
    return status;
}

static cli_status check_format(const destinations *self, const char *output, const char *input)
{
    if (cli_ends_with(output, COPC ".laz"))
        return cli_misuse(
            "'%s' would not be COPC, which is not written; choose a name without " COPC, output);
    if (voxen_cloud_can_read(input) && !voxen_cloud_can_write(output, input))
        return cli_misuse("'%s' must be .ply, .label or in the format of %s", output, input);
    if (self->has_fractions && writing_has_only_labels(output))
        return cli_misuse("'%s' holds only labels; --confidence and --probabilities need PLY",
                          output);
    return CLI_OK;
}

/* `name` is the input's path below its operand. Scans without a header cannot hold labels, and get
 * their data set's label file. */
static cli_status add_output(destinations *self, const char *input, const char *name)
{
    const char *ending = strrchr(name, '.'), *dot = "";
    const bool is_sweep = cli_ends_with(name, ".pcd.bin");
    ending = is_sweep ? strchr(name, '\0') - strlen(".pcd.bin")
             : ending ? ending
                      : strchr(name, '\0');
    int stem = (int)(ending - name);
    if (cli_ends_with(name, COPC ".laz"))
        stem -= (int)strlen(COPC);
    if (self->format)
        ending = self->format, dot = strchr("._", self->format[0]) ? "" : ".";
    else if (cli_ends_with(name, ".bin"))
        ending = is_sweep ? "_lidarseg.bin" : ".label";
    char path[PATH_MAX];
    if (snprintf(path, PATH_MAX, "%s%s%.*s%s%s", self->output,
                 cli_ends_with(self->output, "/") ? "" : "/", stem, name, dot, ending) >= PATH_MAX)
        return cli_fail("%s: the path is too long", self->output);
    CLI_TRY(check_format(self, path, input));
    return listing_add(&self->outputs, path);
}

/* Results among the inputs would replace label files, or be taken for inputs the next time. */
static cli_status check_outside(const char *output, const char *folder)
{
    char inner[PATH_MAX], outer[PATH_MAX];
    const size_t length =
        resolve_path(inner, output) && realpath(folder, outer) ? strlen(outer) : 0;
    if (length && strncmp(inner, outer, length) == 0 && (!inner[length] || inner[length] == '/'))
        return cli_misuse("--out must lie outside the folder %s", folder);
    return CLI_OK;
}

static cli_status add_operand(destinations *self, const char *operand)
{
    const char *slash = strrchr(operand, '/');
    size_t skipped = slash ? (size_t)(slash - operand) : 0;
    if (is_folder(operand)) {
        CLI_TRY(check_outside(self->output, operand));
        skipped = strlen(operand);
    }
    CLI_TRY(listing_find(&self->inputs, operand));
    while (self->outputs.count < self->inputs.count) {
        const char *input = self->inputs.paths[self->outputs.count];
        CLI_TRY(add_output(self, input, input + skipped + strspn(input + skipped, "/")));
    }
    return CLI_OK;
}

static cli_status list_files(destinations *self)
{
    for (int64_t i = 0; i < self->list_files.count; i++)
        CLI_TRY(read_list(self, self->list_files.items[i]));
    if (self->operands.count == 0)
        return cli_misuse("INPUT is missing; see 'voxen segment --help'");
    if (fills_folder(self) ? self->picture != NULL : self->format != NULL)
        return cli_misuse("--png is for one file, and --format for a folder of results");
    if (!fills_folder(self)) {
        CLI_TRY(check_format(self, self->output, self->operands.items[0]));
        CLI_TRY(listing_find(&self->inputs, self->operands.items[0]));
        return listing_add(&self->outputs, self->output);
    }
    if (self->operands.count > 1 && !is_folder(self->output) &&
        (voxen_cloud_can_read(self->output) || writing_has_only_labels(self->output)))
        return cli_misuse("several inputs need a folder for --out, not '%s'", self->output);
    for (int64_t i = 0; i < self->operands.count; i++)
        CLI_TRY(add_operand(self, self->operands.items[i]));
    return CLI_OK;
}

cli_status destinations_plan(destinations *self)
{
    int32_t shard = 0, shards = 1;
    if (self->shard && (!cli_parse_code(&shard, self->shard, '/') ||
                        !cli_parse_code(&shards, strchr(self->shard, '/') + 1, '\0') || shard < 0 ||
                        shard >= shards))
        return cli_misuse("--shard takes I/N with I from 0 to N - 1, such as 0/8, not '%s'",
                          self->shard);
    CLI_TRY(list_files(self));
    /* Files with names close together tend to be neighbours, so a shard is a run of them. */
    self->first = self->inputs.count * shard / shards;
    self->end = self->inputs.count * (shard + 1) / shards;

    CLI_TRY(claim_input(&self->files, self->model_path));
    CLI_TRY(claim_clouds(&self->files, &self->inputs));
    const bool is_named = !fills_folder(self);
    for (int64_t i = 0; i < self->inputs.count; i++)
        CLI_TRY(claim_output(&self->files, self->outputs.paths[i],
                             is_named ? "--out" : self->inputs.paths[i]));
    if (self->picture) {
        CLI_TRY(claim_output(&self->files, self->picture, "--png"));
        CLI_TRY(check_writable(self->picture));
    }
    claims_free(&self->files);
    return CLI_OK;
}

static cli_status make_folders(const char *file)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s", file);
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdir(path, ACCESSPERMS) != 0 && errno != EEXIST)
            return cli_fail("%s: cannot create the folder: %s", path, strerror(errno));
        *slash = '/';
    }
    return CLI_OK;
}

cli_status destinations_prepare(const destinations *self, int64_t index)
{
    const char *path = self->outputs.paths[index];
    if (strcmp(path, self->output) != 0)
        CLI_TRY(make_folders(path));
    return check_writable(path);
}

void destinations_free(destinations *self)
{
    listing_free(&self->inputs);
    listing_free(&self->outputs);
    claims_free(&self->files);
}
