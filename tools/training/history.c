#include "history.h"

#include <math.h>
#include <stdlib.h>

#include "command/picture/chart.h"

static const char *const curve_names[CURVE_COUNT] = {"loss", "mIoU", "accuracy"};
static const uint32_t curve_colors[CURVE_COUNT] = {0xF5B84B, 0x35B55F, 0x3D8BFF};

/* A curve is an array of steps and values in turn. */
cli_status history_add(json_t *history, curve which, int64_t step, double value)
{
    const char *name = curve_names[which];
    if (!json_is_array(json_object_get(history, name)))
        json_object_set_new(history, name, json_array());
    json_t *numbers = json_object_get(history, name);
    if (isfinite(value) && (json_array_append_new(numbers, json_integer(step)) != 0 ||
                            json_array_append_new(numbers, json_real(value)) != 0))
        return cli_no_memory();
    return CLI_OK;
}

cli_status history_plot(const json_t *history, const char *path, int64_t steps)
{
    chart_line lines[CURVE_COUNT];
    bool has_room = true;
    for (int i = 0; i < CURVE_COUNT; i++) {
        const json_t *numbers = json_object_get(history, curve_names[i]);
        const size_t count = json_array_size(numbers);
        double *pairs = cli_array((int64_t)count, sizeof *pairs);
        for (size_t j = 0; pairs && j < count; j++)
            pairs[j] = json_number_value(json_array_get(numbers, j));
        lines[i] = (chart_line){curve_names[i], curve_colors[i], pairs, (int)(count / 2)};
        has_room &= pairs != NULL;
    }
    const chart charts[] = {
        {"Training", "step", (double)steps, 0, &lines[CURVE_LOSS], 1},
        {"Validation, %", "step", (double)steps, 100, &lines[CURVE_MIOU], 2},
    };
    cli_status status = has_room ? chart_write(path, charts, COUNT_OF(charts)) : cli_no_memory();
    for (int i = 0; i < CURVE_COUNT; i++)
        free(lines[i].pairs);
    return status;
}
