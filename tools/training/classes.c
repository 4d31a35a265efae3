#include "classes.h"

#include <math.h>
#include <string.h>

static const uint32_t palette[] = {0x3D8BFF, 0xF5B84B, 0x35B55F, 0xFF3B5C, 0x7A5CFF, 0xA5713F,
                                   0xFF8FA3, 0x8791A8, 0xB3D66B, 0x5CE1E6, 0xF0703C, 0xC77DDB,
                                   0x1FA3A3, 0xFFF23D, 0xB3245A, 0xA9C4FF, 0x8C5A7A, 0xF4F4F4};

static bool holds(const int32_t *codes, int32_t count, int32_t code)
{
    for (int32_t i = 0; i < count; i++)
        if (codes[i] == code)
            return true;
    return false;
}

static bool is_ignored(const class_finder *self, int32_t code)
{
    return holds(self->ignored, self->plan->model.ignored_count, code);
}

static cli_status ignore_code(class_finder *self, int32_t code)
{
    voxen_model_info *model = &self->plan->model;
    if (is_ignored(self, code))
        return CLI_OK;
    if (model->ignored_count == MAX_IGNORED)
        return cli_fail("more than %d codes are ignored", MAX_IGNORED);
    self->ignored[model->ignored_count++] = code;
    return CLI_OK;
}

static const voxen_class *known_class(const recipe *plan, int32_t code)
{
    for (int32_t i = 0; plan->known_classes && i < plan->known_count; i++)
        if (holds(plan->known_classes[i].codes, plan->known_classes[i].code_count, code))
            return &plan->known_classes[i];
    return NULL;
}

/* The user's codes come first, in the order of the wishes. */
static cli_status list_meant_codes(class_finder *self)
{
    const recipe *plan = self->plan;
    const cli_list *names = &self->wanted->class_names;
    int64_t room = names->count;
    for (int32_t i = 0; i < plan->known_count; i++)
        room += plan->known_classes[i].code_count;
    int32_t *codes = cli_lasting(room, sizeof *codes), count = 0;
    if (!codes)
        return cli_no_memory();
    for (; count < names->count; count++) {
        const char *item = names->items[count];
        if (!cli_parse_code(&codes[count], item, '=') || !strchr(item, '=')[1])
            return cli_misuse("--classes takes names such as 2=ground,6=roof, not '%s'", item);
    }
    for (int32_t i = 0; plan->is_tuning && i < plan->known_count; i++)
        for (int32_t j = 0; j < plan->known_classes[i].code_count; j++)
            codes[count++] = plan->known_classes[i].codes[j];
    self->meant = (voxen_class){"meant", 0, count, codes};
    return CLI_OK;
}

cli_status classes_start(class_finder *self, recipe *plan, const wishes *wanted)
{
    voxen_model_info *model = &plan->model;
    *self = (class_finder){plan, wanted, .is_changed = wanted->class_names.count > 0};
    if (model->class_count && wanted->class_names.count)
        return cli_misuse("the preset %s has its own class names", plan->name);
    CLI_TRY(list_meant_codes(self));
    const int32_t *usual = model->ignored_codes, usual_count = model->ignored_count;
    model->ignored_codes = self->ignored = cli_lasting(MAX_IGNORED, sizeof *self->ignored);
    model->ignored_count = 0;
    if (!self->ignored)
        return cli_no_memory();
    for (int32_t i = 0; i < usual_count; i++)
        if (!holds(self->meant.codes, self->meant.code_count, usual[i]))
            CLI_TRY(ignore_code(self, usual[i]));
    for (int64_t i = 0; i < wanted->ignored.count; i++) {
        int32_t code;
        if (!cli_parse_code(&code, wanted->ignored.items[i], '\0'))
            return cli_misuse("--ignore takes codes such as 0,255, not '%s'",
                              wanted->ignored.items[i]);
        if (labels_class_of(code, model) >= 0)
            return cli_misuse("--ignore cannot take %d, a class of the preset", code);
        self->is_changed |= known_class(plan, code) != NULL;
        CLI_TRY(ignore_code(self, code));
    }
    return CLI_OK;
}

cli_status classes_note(class_finder *self, double code, const char *path, const char *field)
{
    int32_t *codes = self->found;
    int place = 0;
    while (place < self->found_count && codes[place] < code)
        place++;
    if ((place < self->found_count && codes[place] == code) ||
        labels_class_of(code, &self->plan->model) == IGNORED_CLASS)
        return CLI_OK;
    if (code != floor(code) || code > INT32_MAX || self->found_count == MAX_CLASSES)
        return cli_fail(
            "%s: '%s' holds %g, but labels are up to %d different whole numbers; choose "
            "their field with --label-field",
            path, field, code, MAX_CLASSES);
    if (self->plan->first_unused_code && code >= self->plan->first_unused_code &&
        !holds(self->meant.codes, self->meant.code_count, (int32_t)code))
        return ignore_code(self, (int32_t)code);
    memmove(codes + place + 1, codes + place,
            (size_t)(self->found_count++ - place) * sizeof *codes);
    codes[place] = (int32_t)code;
    self->is_changed |= !known_class(self->plan, codes[place]);
    return CLI_OK;
}

/* The user's last name for the code, or null. */
static const char *wished_name(const class_finder *self, int32_t code)
{
    for (int64_t i = self->wanted->class_names.count - 1; i >= 0; i--)
        if (self->meant.codes[i] == code)
            return strchr(self->wanted->class_names.items[i], '=') + 1;
    return NULL;
}

/* Naming the first code of a known class names all its codes. Null if the code has no name. */
static const char *name_of(const class_finder *self, int32_t code)
{
    const voxen_class *known = known_class(self->plan, code);
    const char *name = wished_name(self, code);
    if (name || !known)
        return name;
    name = wished_name(self, known->codes[0]);
    return name ? name : known->name;
}

/* Appends those of `candidates` that have the class's name. */
static void gather(const class_finder *self, voxen_class *class, int32_t *codes,
                   const int32_t *candidates, int32_t count)
{
    for (const int32_t *code = candidates; code < candidates + count; code++) {
        const char *name = name_of(self, *code);
        if (name && strcmp(name, class->name) == 0 && !is_ignored(self, *code) &&
            !holds(codes, class->code_count, *code))
            codes[class->code_count++] = *code;
    }
}

/* A class has all codes of its name, also those that the training labels lack. */
static cli_status make_class(const class_finder *self, voxen_class *class, int32_t code)
{
    const recipe *plan = self->plan;
    int32_t *codes = cli_lasting(self->meant.code_count + plan->known_count + 1, sizeof *codes);
    char *plain_name = cli_lasting(sizeof "class -2147483648", 1);
    if (!codes || !plain_name)
        return cli_no_memory();
    class->codes = codes;
    class->name = name_of(self, code);
    if (!class->name) {
        sprintf(plain_name, "class %d", code);
        class->name = plain_name;
        codes[class->code_count++] = code;
        return CLI_OK;
    }
    for (const voxen_class *known = plan->known_classes;
         known && known < plan->known_classes + plan->known_count; known++)
        if (strcmp(known->name, class->name) == 0)
            gather(self, class, codes, known->codes, known->code_count);
    gather(self, class, codes, self->meant.codes, self->meant.code_count);
    if (known_class(plan, codes[0]))
        class->color = known_class(plan, codes[0])->color;
    return CLI_OK;
}

static cli_status make_classes(const class_finder *self, voxen_model_info *model)
{
    voxen_class *classes = cli_lasting(self->found_count, sizeof *classes);
    if (!classes)
        return cli_no_memory();
    model->classes = classes;
    for (int i = 0; i < self->found_count; i++) {
        if (labels_class_of(self->found[i], model) >= 0)
            continue;
        classes[model->class_count].color = palette[model->class_count % COUNT_OF(palette)];
        CLI_TRY(make_class(self, &classes[model->class_count], self->found[i]));
        model->class_count++;
    }
    if (model->class_count < 2)
        return cli_fail("the training labels hold %s class; at least two are needed",
                        model->class_count ? "only one" : "no");
    return CLI_OK;
}

cli_status classes_choose(class_finder *self)
{
    recipe *plan = self->plan;
    voxen_model_info *model = &plan->model;
    if (plan->is_tuning && !self->is_changed) {
        model->classes = plan->known_classes;
        model->class_count = plan->known_count;
    } else {
        CLI_TRY(make_classes(self, model));
        plan->augment.pastes = 0; /* What is pasted is a set of a preset's own classes. */
    }
    fputs("Classes:", stderr);
    for (int32_t i = 0; i < model->class_count; i++)
        for (int32_t j = 0; j < model->classes[i].code_count; j++)
            fprintf(stderr, "%s%d", j ? "+" : i ? ", " : " ", model->classes[i].codes[j]);
    for (int32_t i = 0; i < model->ignored_count; i++)
        fprintf(stderr, "%s %d", i ? "," : "; ignoring", model->ignored_codes[i]);
    fputs(" (--ignore leaves codes out, and --classes names and merges them)\n", stderr);
    return CLI_OK;
}
