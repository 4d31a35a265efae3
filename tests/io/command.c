#include "io/command.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

const char *device_of(const voxen_context *ctx)
{
    return test_on_cuda(ctx) ? "cuda" : "cpu";
}

test_outcome succeed(const char *arguments)
{
    const test_outcome outcome = test_run("voxen", arguments);
    REQUIRE(outcome.status == 0, "'%s' failed with status %d: %s", arguments, outcome.status,
            outcome.err);
    return outcome;
}

void expect_words(const char *text, const char *words)
{
    EXPECT(strstr(text, words), "'%s' lacks '%s'", text, words);
}

void expect_failure(const char *arguments, int status, const char *words)
{
    test_case("%s", arguments);
    const test_outcome outcome = test_run("voxen", arguments);
    EXPECT_INT(outcome.status, status);
    expect_words(outcome.err, words);
    EXPECT_TEXT(outcome.out, "");
}

const char *json_at(test_outcome outcome, const char *path)
{
    json_t *object = json_loads(outcome.out, 0, NULL), *value = object;
    for (char *rest = test_format("%s", path), *key; (key = strtok_r(rest, "/", &rest));)
        value = json_is_array(value) ? json_array_get(value, strtoul(key, NULL, 10))
                                     : json_object_get(value, key);
    char *dumped = json_dumps(value, JSON_ENCODE_ANY | JSON_COMPACT | JSON_REAL_PRECISION(9));
    const char *text = json_is_string(value) ? json_string_value(value) : dumped;
    text = test_format("%s", text ? text : "absent");
    free(dumped);
    json_decref(object);
    return text;
}

double number_in(test_outcome outcome, const char *key)
{
    json_t *object = json_loads(outcome.out, 0, NULL);
    const json_t *value = json_object_get(object, key);
    REQUIRE(json_is_number(value), "'%s' has no number %s", outcome.out, key);
    const double number = json_number_value(value);
    json_decref(object);
    return number;
}

void expect_every_operator(test_outcome outcome)
{
    json_t *report = json_loads(outcome.out, 0, NULL), *runs;
    const char *name;
    EXPECT(json_object_size(json_object_get(report, "operators")) > 0, "no operators are listed");
    json_object_foreach (json_object_get(report, "operators"), name, runs)
        EXPECT(json_integer_value(runs) > 0, "%s never ran", name);
    json_decref(report);
}
