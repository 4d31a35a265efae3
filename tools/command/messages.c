/* What the command prints. Names come from files, so all of it is made harmless first. */
#include "cli.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { WARNINGS_OF_A_KIND = 10, WARNING_KINDS = 32, DELETE = 0x7F, LAST_CONTROL = 0x9F };

static json_t *recorded;

/* Returns the length of the letter at `text`, or 0 if that is not UTF-8. */
static int decode(uint32_t *letter, const char *text)
{
    static const uint32_t lowest[] = {0, 0, 0x80, 0x800, 0x10000};
    const unsigned char *bytes = (const unsigned char *)text;
    const int length = __builtin_clz(~((unsigned)bytes[0] << 24));
    *letter = bytes[0] & (DELETE >> length);
    if (length < 2 || length >= COUNT_OF(lowest))
        return length == 0;
    for (int i = 1; i < length; i++) {
        if (bytes[i] >> 6 != 2)
            return 0;
        *letter = *letter << 6 | (bytes[i] & 0x3F);
    }
    const bool is_surrogate = *letter >= 0xD800 && *letter <= 0xDFFF;
    return *letter >= lowest[length] && *letter <= 0x10FFFF && !is_surrogate ? length : 0;
}

/* The second kind turns the direction of the text after it. */
static bool is_control(uint32_t letter)
{
    return letter < ' ' || (letter >= DELETE && letter <= LAST_CONTROL) ||
           (letter >= 0x202A && letter <= 0x202E) || (letter >= 0x2066 && letter <= 0x2069);
}

static void clean(char *text, bool keeps_controls)
{
    char *to = text;
    for (uint32_t letter; *text;) {
        const int length = decode(&letter, text);
        if (length && (keeps_controls || !is_control(letter)))
            to = (char *)memmove(to, text, (size_t)length) + length;
        else
            *to++ = '?';
        text += length ? length : 1;
    }
    *to = '\0';
}

json_t *cli_json_text(const char *text)
{
    char *copy = strdup(text);
    if (copy)
        clean(copy, true);
    json_t *string = json_string(copy);
    free(copy);
    return string;
}

/* The caller frees the result. Null if memory ran out. */
static char *compose(const char *format, va_list arguments)
{
    char *text;
    if (vasprintf(&text, format, arguments) < 0)
        return NULL;
    const size_t length = strlen(text);
    if (cli_ends_with(format, "\n"))
        text[length - 1] = '\0';
    clean(text, false);
    return text;
}

void cli_print(FILE *stream, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text = compose(format, arguments);
    va_end(arguments);
    fprintf(stream, "%s%s", text ? text : "?", cli_ends_with(format, "\n") ? "\n" : "");
    free(text);
}

void cli_record_messages(json_t *report)
{
    recorded = report;
}

static void announce(const char *title, const char *text)
{
    const char *clear_progress_bar = isatty(STDERR_FILENO) ? "\033[K" : "";
    fprintf(stderr, "%s%s: %s\n", clear_progress_bar, title, text ? text : "out of memory");
}

void cli_complain(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text = compose(format, arguments);
    va_end(arguments);
    announce("voxen", text);
    json_object_set_new(recorded, "error", json_string(text));
    free(text);
}

/* Counts the warnings with this format, this one included. */
static int64_t count_warning(const char *format)
{
    static struct {
        const char *format;
        int64_t count;
    } kinds[WARNING_KINDS];
    for (int i = 0; i < WARNING_KINDS; i++) {
        if (!kinds[i].format || kinds[i].format == format) {
            kinds[i].format = format;
            return ++kinds[i].count;
        }
    }
    return 1;
}

void cli_warn(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text = compose(format, arguments);
    va_end(arguments);
    const int64_t count = count_warning(format);
    if (count <= WARNINGS_OF_A_KIND)
        announce("Warning", text);
    else if (count == WARNINGS_OF_A_KIND + 1)
        announce("Warning", "more files are like these, and are not named here");
    json_array_append_new(json_object_get(recorded, "warnings"), json_string(text));
    free(text);
}

cli_status cli_print_json(json_t *object)
{
    char *text = object ? json_dumps(object, CLI_JSON_NUMBERS) : NULL;
    json_decref(object);
    if (!text)
        return cli_fail("the result cannot be written as JSON");
    for (const char *at = text; *at;) {
        uint32_t letter;
        const int length = decode(&letter, at);
        if (length && is_control(letter)) /* Jansson escapes only those below the space. */
            printf("\\u%04x", (unsigned)letter);
        else
            fwrite_unlocked(at, 1, length ? (size_t)length : 1, stdout);
        at += length ? length : 1;
    }
    putchar('\n');
    free(text);
    return CLI_OK;
}
