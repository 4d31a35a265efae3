/* Line charts, side by side in one picture. */
#ifndef TOOLS_COMMAND_PICTURE_CHART_H
#define TOOLS_COMMAND_PICTURE_CHART_H

#include "command/cli.h"

typedef struct chart_line {
    const char *name;
    uint32_t color;
    double *pairs; /* x and y in turn. */
    int count;
} chart_line;

/* Both axes start at 0. */
typedef struct chart {
    const char *title, *x_title;
    double x_end, y_end; /* Without a y_end, the lines decide it. */
    const chart_line *lines;
    int line_count;
} chart;

cli_status chart_write(const char *path, const chart *charts, int count);

#endif
