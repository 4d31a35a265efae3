/* Finding a field under any of the names that programs give it. */
#include "cloud.h"

#include <string.h>
#include <strings.h>

enum { MAX_SYNONYMS = 12 };

static const char *const synonyms[][MAX_SYNONYMS] = {
    {"label", "labels", "classification", "class", "class_id", "class_code", "category", "semantic",
     "semantic_label", "sem_label", "sem_class"},
    {"intensity", "remission", "reflectance", "reflectivity"},
    {"red", "r", "diffuse_red"},
    {"green", "g", "diffuse_green"},
    {"blue", "b", "diffuse_blue"},
    {"nir", "near_infrared", "infrared"},
};

typedef enum likeness { UNLIKE, SYNONYM, RESPELLED, EXACT } likeness;

static const char *without_prefix(const char *name)
{
    static const char cloudcompare[] = "scalar_";
    return strncasecmp(name, cloudcompare, strlen(cloudcompare)) == 0 ? name + strlen(cloudcompare)
                                                                      : name;
}

bool voxen_io_same_letters(const char *a, const char *b, const char *joiners)
{
    for (;; a++, b++) {
        a += strspn(a, joiners);
        b += strspn(b, joiners);
        if (strncasecmp(a, b, 1) != 0)
            return false;
        if (!*a)
            return true;
    }
}

static bool same_word(const char *a, const char *b)
{
    return voxen_io_same_letters(without_prefix(a), without_prefix(b), " _-");
}

static likeness compare(const char *name, const char *wanted)
{
    if (same_word(name, wanted))
        return strcmp(name, wanted) == 0 ? EXACT : RESPELLED;
    for (int group = 0; group < COUNT_OF(synonyms); group++) {
        bool has_name = false, has_wanted = false;
        for (const char *const *word = synonyms[group]; *word; word++) {
            has_name |= same_word(*word, name);
            has_wanted |= same_word(*word, wanted);
        }
        if (has_name && has_wanted)
            return SYNONYM;
    }
    return UNLIKE;
}

int voxen_io_axis_named(const char *name)
{
    for (int axis = 0; axis < IO_AXES; axis++)
        if ((name[0] == 'x' + axis || name[0] == 'X' + axis) && !name[1])
            return axis;
    return -1;
}

const voxen_field *voxen_io_field_named(const voxen_cloud *cloud, const char *exact_name)
{
    for (int32_t i = 0; i < cloud->field_count; i++)
        if (strcmp(cloud->fields[i]->name, exact_name) == 0)
            return cloud->fields[i];
    return NULL;
}

const voxen_field *voxen_io_field_spelled(const voxen_cloud *cloud, const char *name)
{
    for (int32_t i = 0; i < cloud->field_count; i++)
        if (same_word(cloud->fields[i]->name, name))
            return cloud->fields[i];
    return NULL;
}

static voxen_status not_found(const voxen_cloud *cloud, const char *name, voxen_error *error)
{
    voxen_io_say(error, "no numbers are called '%s'; the cloud has x, y, z", name);
    for (int32_t i = 0; error && i < cloud->field_count; i++)
        voxen_io_say(error, "%s, %s", error->message, cloud->fields[i]->name);
    return VOXEN_ERR_NOT_FOUND;
}

typedef struct search {
    const char *wanted;
    likeness most, best; /* That counts, and so far. */
    const char *found, *rival;
} search;

/* Returns whether `name` is the best so far. */
static bool consider(search *self, const char *name)
{
    likeness like = compare(name, self->wanted);
    like = like < self->most ? like : self->most;
    if (like > self->best || (like == self->best && !self->found)) {
        self->best = like, self->found = name, self->rival = NULL;
        return true;
    }
    if (like == self->best)
        self->rival = name;
    return false;
}

voxen_status voxen_cloud_find_field(const voxen_cloud *cloud, const voxen_field **field,
                                    const char *name, voxen_error *error)
{
    IO_CHECK_NOT_NULL(error, field);
    *field = NULL;
    IO_CHECK_NOT_NULL(error, cloud);
    search self = {name ? name : synonyms[0][0], name ? EXACT : SYNONYM, .best = SYNONYM};
    const voxen_field *found = NULL;
    const char *complaint = NULL;
    for (int32_t i = 0; i < cloud->field_count; i++)
        if (consider(&self, cloud->fields[i]->name))
            found = cloud->fields[i];
    for (const io_spoilt_column *column = cloud->spoilt; column; column = column->next)
        if (consider(&self, column->name))
            complaint = column->complaint;
    if (self.rival)
        return io_fail(error, VOXEN_ERR_ARGUMENT, "both '%s' and '%s' could be the %s", self.found,
                       self.rival, self.wanted);
    if (complaint)
        return io_damaged(error, "the column '%s' is needed, but %s", self.found, complaint);
    *field = found;
    return found ? VOXEN_OK : not_found(cloud, self.wanted, error);
}
