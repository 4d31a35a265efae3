/* Parsing a subcommand's arguments, and its --help. */
#include "cli.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_OPTIONS = 32, SHARED_OPTIONS = 4, MAX_THREADS = 1024, HELP_COLUMN = 24 };

typedef struct option_table {
    const char *command;
    cli_option options[MAX_OPTIONS];
    bool given[MAX_OPTIONS];
    int count;
} option_table;

static bool is_operand(const cli_option *option)
{
    return option->name[0] != '-';
}

static int print_form(const cli_option *option)
{
    if (option->value_name)
        return printf("%s %s", option->name, option->value_name);
    return printf("%s%s", option->name, option->paths ? "..." : "");
}

static void print_help(const option_table *table, const char *description)
{
    printf("Usage: voxen %s", table->command);
    for (int i = 0; i < table->count; i++) {
        if (is_operand(&table->options[i]) || table->options[i].required) {
            putchar(' ');
            print_form(&table->options[i]);
        }
    }
    printf(" [options]\n\n%s\n\n", description);
    for (int i = 0; i < table->count; i++) {
        int width = printf("  ");
        width += print_form(&table->options[i]);
        printf("%*s %s\n", width < HELP_COLUMN ? HELP_COLUMN - width : 0, "",
               table->options[i].help);
    }
}

static bool parse_integer(int64_t *value, const char *text, double min, double max)
{
    char *end;
    errno = 0;
    *value = strtoll(text, &end, 10);
    return end != text && !*end && !errno && (double)*value >= min && (double)*value <= max;
}

static cli_status add_items(cli_list *list, const char *text)
{
    while (*(text += strspn(text, ", "))) {
        const size_t length = strcspn(text, ",");
        const char *item = cli_lasting_text(text, length);
        CLI_TRY(item ? cli_list_add(list, item) : cli_no_memory());
        text += length;
    }
    return CLI_OK;
}

static cli_status store(const cli_option *option, const char *value)
{
    if (!*value)
        return cli_misuse("%s must not be empty", option->name);
    if (option->list)
        return add_items(option->list, value);
    if (option->paths)
        return cli_list_add(option->paths, value);
    if (option->text)
        *option->text = value;
    if (option->integer && !parse_integer(option->integer, value, option->min, option->max))
        return cli_misuse("%s takes a whole number from %.0f to %.0f, not '%s'", option->name,
                          option->min, option->max, value);
    if (option->number) {
        char *end;
        *option->number = strtod(value, &end);
        if (*end || !(*option->number >= option->min && *option->number <= option->max))
            return cli_misuse("%s takes a number from %g to %g, not '%s'", option->name,
                              option->min, option->max, value);
    }
    return CLI_OK;
}

static cli_status take_operand(option_table *table, const char *argument)
{
    for (int i = 0; i < table->count; i++) {
        if (is_operand(&table->options[i]) && (!table->given[i] || table->options[i].paths)) {
            table->given[i] = true;
            return store(&table->options[i], argument);
        }
    }
    return cli_misuse("unexpected argument '%s'; see 'voxen %s --help'", argument, table->command);
}

/* Unlike getopt_long(), this takes no abbreviations, which any new option could break. */
static cli_status take_option(option_table *table, int argc, char **argv, int *position)
{
    const char *argument = argv[*position];
    size_t length = strcspn(argument, "=");
    for (int i = 0; i < table->count; i++) {
        const cli_option *option = &table->options[i];
        if (strlen(option->name) != length || strncmp(option->name, argument, length) != 0)
            continue;
        table->given[i] = true;
        if (option->flag) {
            *option->flag = true;
            return argument[length] ? cli_misuse("%s takes no value", option->name) : CLI_OK;
        }
        if (argument[length])
            return store(option, argument + length + 1);
        if (*position + 1 == argc || strncmp(argv[*position + 1], "--", 2) == 0)
            return cli_misuse("%s needs a value: %s", option->name, option->value_name);
        return store(option, argv[++*position]);
    }
    return cli_misuse("unknown option '%s'; see 'voxen %s --help'", argument, table->command);
}

static cli_status parse_device(cli_device *device, const char *text)
{
    static const char indexed[] = "cuda:";
    int64_t index = 0;
    if (strcmp(text, "auto") == 0)
        device->backend = VOXEN_BACKEND_AUTO;
    else if (strcmp(text, "cpu") == 0)
        device->backend = VOXEN_BACKEND_CPU;
    else if (strcmp(text, "cuda") == 0 ||
             (strncmp(text, indexed, strlen(indexed)) == 0 &&
              parse_integer(&index, text + strlen(indexed), 0, INT32_MAX)))
        device->backend = VOXEN_BACKEND_CUDA;
    else
        return cli_misuse("--device takes auto, cpu, cuda or cuda:N, not '%s'", text);
    device->index = (int32_t)index;
    return CLI_OK;
}

static bool asks_for_help(int argc, char **argv)
{
    for (int i = 1; i < argc && strcmp(argv[i], "--") != 0; i++)
        if (strcmp(argv[i], "--help") == 0 || strcmp(argv[i], "-h") == 0)
            return true;
    return false;
}

static cli_status take_arguments(option_table *table, int argc, char **argv)
{
    bool operands_only = false;
    for (int i = 1; i < argc; i++) {
        if (operands_only || argv[i][0] != '-')
            CLI_TRY(take_operand(table, argv[i]));
        else if (strcmp(argv[i], "--") == 0)
            operands_only = true;
        else
            CLI_TRY(take_option(table, argc, argv, &i));
    }
    for (int i = 0; i < table->count; i++) {
        const cli_option *option = &table->options[i];
        if (!table->given[i] && (option->required || (is_operand(option) && !option->paths)))
            return cli_misuse("%s is missing; see 'voxen %s --help'", option->name, table->command);
    }
    return CLI_OK;
}

cli_status cli_parse(const cli_syntax *syntax, int argc, char **argv)
{
    option_table table = {.command = argv[0]};
    const char *device = "auto";
    int64_t threads = 0;
    bool help = false;

    if (syntax->option_count > MAX_OPTIONS - SHARED_OPTIONS)
        return cli_fail("'%s' declares too many options", argv[0]);
    for (int i = 0; i < syntax->option_count; i++)
        table.options[table.count++] = syntax->options[i];
    if (syntax->device) {
        table.options[table.count++] = (cli_option){
            "--device", "DEVICE", "auto (the default), cpu, cuda or cuda:N", .text = &device};
        table.options[table.count++] = (cli_option){"--threads",
                                                    "N",
                                                    "CPU threads (default: all cores)",
                                                    .min = 1,
                                                    .max = MAX_THREADS,
                                                    .integer = &threads};
    }
    if (syntax->json) {
        *syntax->json = false;
        table.options[table.count++] = (cli_option){
            "--json", NULL, "print the result as one JSON object", .flag = syntax->json};
    }
    table.options[table.count++] = (cli_option){"--help", NULL, "show this text", .flag = &help};

    if (asks_for_help(argc, argv)) {
        print_help(&table, syntax->description);
        return CLI_HELPED;
    }
    CLI_TRY(take_arguments(&table, argc, argv));
    if (!syntax->device)
        return CLI_OK;
    syntax->device->threads = (int32_t)threads;
    return parse_device(syntax->device, device);
}
