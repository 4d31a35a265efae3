/* What all subcommands share: options, messages, the device and JSON output. */
#ifndef TOOLS_COMMAND_CLI_H
#define TOOLS_COMMAND_CLI_H

#include <jansson.h>
#include <stdio.h>

#include "voxen/voxen.h"

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define CLI_PRINTF(position) __attribute__((format(printf, position, (position) + 1)))

#define CLI_JSON_NUMBERS JSON_REAL_PRECISION(15)

/* Functions of the command return the exit status, and have printed the reason unless it is
 * CLI_OK. CLI_HELPED stops a subcommand after --help; main() turns it into success. */
typedef enum cli_status { CLI_OK = 0, CLI_FAILED = 1, CLI_USAGE = 2, CLI_HELPED = 3 } cli_status;

#define CLI_TRY(call)                                                                              \
    do {                                                                                           \
        cli_status cli_try_status = (call);                                                        \
        if (cli_try_status != CLI_OK)                                                              \
            return cli_try_status;                                                                 \
    } while (0)

/* For calls that leave their message in the context. */
#define CLI_TRY_ENGINE(ctx, call) CLI_TRY(cli_check((ctx), (call)))

typedef struct cli_device {
    voxen_backend backend;
    int32_t index;
    int32_t threads; /* 0 for all cores. */
} cli_device;

/* Starts zeroed, and lasts until the program ends. */
typedef struct cli_list {
    int64_t count;
    const char **items;
} cli_list;

/* One "--name VALUE" or, if `name` has no dashes, one operand. Exactly one of the targets is set.
 * A target keeps its value if the option is absent. If it is repeated, lists and paths add up, and
 * other targets get the last value. */
typedef struct cli_option {
    const char *name;
    const char *value_name;
    const char *help;
    bool required; /* Operands always are, but for `paths`. */
    bool *flag;
    const char **text;
    cli_list *list;  /* Gets the items between commas. */
    cli_list *paths; /* As an operand, it gets all that are left. */
    int64_t *integer;
    double *number;
    double min, max; /* Of an integer or a number, inclusive. */
} cli_option;

typedef struct cli_syntax {
    const char *description; /* For --help, in lines of at most 80 columns. */
    const cli_option *options;
    int option_count;
    bool *json;         /* If set, the subcommand takes --json, */
    cli_device *device; /* and if this is, --device and --threads. Both get their defaults. */
} cli_syntax;

/* Parses a subcommand's arguments; argv[0] is its name. */
cli_status cli_parse(const cli_syntax *syntax, int argc, char **argv);

/* Prints text that may come from a file. What a terminal would act on, and what is not UTF-8,
 * becomes '?'; only a line end at the end of `format` stays. */
void cli_print(FILE *stream, const char *format, ...) CLI_PRINTF(2);

/* A JSON string, with '?' for bytes that are not UTF-8. */
json_t *cli_json_text(const char *text);

/* Prints "Warning: MESSAGE" to standard error, but only the first few with the same `format`. */
void cli_warn(const char *format, ...) CLI_PRINTF(1);

/* Until the next call, messages also go into this JSON object, which may be null: a failure as
 * "error", and warnings into the array "warnings". */
void cli_record_messages(json_t *report);

/* These print "voxen: MESSAGE" to standard error. */
void cli_complain(const char *format, ...) CLI_PRINTF(1);
#define cli_fail(...) (cli_complain(__VA_ARGS__), CLI_FAILED)
#define cli_misuse(...) (cli_complain(__VA_ARGS__), CLI_USAGE)
#define cli_no_memory() cli_fail("out of memory")

/* Sets the message, whose arguments may include the previous one, and evaluates to false. */
void cli_set_error(voxen_error *error, const char *format, ...) CLI_PRINTF(2);
#define cli_note_error(error, ...) (cli_set_error((error), __VA_ARGS__), false)

static inline cli_status cli_check(const voxen_context *ctx, voxen_status status)
{
    return status == VOXEN_OK ? CLI_OK : cli_fail("%s", voxen_context_error(ctx));
}

/* Creates the context and names its device on standard error. */
cli_status cli_open_device(voxen_context **ctx, const cli_device *device);

/* Prints one object to standard output and releases it. Null means that building it failed. */
cli_status cli_print_json(json_t *object);

/* Zeroed memory that lasts until the program ends, or null. For the main thread only. */
void *cli_lasting(int64_t count, size_t size);

/* Such a copy of the first `length` bytes of `text`, as a string. */
char *cli_lasting_text(const char *text, size_t length);

/* Keeps `item` itself, not a copy. */
cli_status cli_list_add(cli_list *list, const char *item);

/* Reads a whole number, which must be followed by `end_mark`. */
bool cli_parse_code(int32_t *code, const char *text, char end_mark);

/* Zeroed memory, or null. An empty array is not null. */
void *cli_array(int64_t count, size_t size);

/* In any letter case. */
bool cli_ends_with(const char *text, const char *ending);

/* For qsort(). */
int cli_compare_doubles(const void *left, const void *right);

/* A monotonic clock. */
double cli_seconds(void);

#endif
