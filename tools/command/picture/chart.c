#include "chart.h"

#include <math.h>
#include <stdlib.h>

#include "canvas.h"
#include "voxen/io.h"

enum { WIDTH = 720, HEIGHT = 480, LEFT = 72, RIGHT = 40, TOP = 56, BOTTOM = 72, GAP = 12 };
enum { MAX_TICKS = 6, STROKE = 3, LABEL_SIZE = 48, GRID = 0x2C3240 };

typedef struct frame {
    const canvas *image;
    box area;
    double x_end, y_end;
} frame;

static double tick_step(double end)
{
    const double decade = pow(10, floor(log10(end / MAX_TICKS)));
    const double needed = end / MAX_TICKS / decade;
    return decade * (needed <= 1 ? 1 : needed <= 2 ? 2 : needed <= 5 ? 5 : 10);
}

static double share_of(double value, double end)
{
    return fmin(fmax(value / end, 0), 1);
}

static int left_of(const frame *at, double x)
{
    return at->area.left + (int)lround(share_of(x, at->x_end) * at->area.width);
}

static int top_of(const frame *at, double y)
{
    return at->area.top + (int)lround((1 - share_of(y, at->y_end)) * at->area.height);
}

static void draw_grid(const frame *at)
{
    const box area = at->area;
    const double x_step = fmax(1, tick_step(at->x_end)), y_step = tick_step(at->y_end);
    char label[LABEL_SIZE];
    canvas_fill(at->image, area, PANEL);
    for (int tick = 0; tick * x_step <= at->x_end; tick++) {
        const int left = left_of(at, tick * x_step);
        snprintf(label, sizeof label, "%.0f", tick * x_step);
        canvas_fill(at->image, (box){left, area.top, 1, area.height}, GRID);
        canvas_write(at->image, left - text_width(label) / 2, area.top + area.height + GAP, label,
                     INK);
    }
    for (int tick = 0; tick * y_step <= at->y_end; tick++) {
        const int top = top_of(at, tick * y_step);
        snprintf(label, sizeof label, "%g", tick * y_step);
        canvas_fill(at->image, (box){area.left, top, area.width, 1}, GRID);
        canvas_write(at->image, area.left - GAP - text_width(label), top - TEXT_HEIGHT / 2, label,
                     INK);
    }
}

static void draw_line(const frame *at, const chart_line *line)
{
    for (ptrdiff_t i = 0; i < line->count; i++) {
        const double *to = line->pairs + 2 * i, *from = i > 0 ? to - 2 : to;
        const int left = left_of(at, from[0]), top = top_of(at, from[1]);
        const int across = left_of(at, to[0]) - left, down = top_of(at, to[1]) - top;
        const int dots = abs(across) + abs(down) + 1;
        for (int dot = 0; dot <= dots; dot++)
            canvas_fill(at->image,
                        (box){left + across * dot / dots - STROKE / 2,
                              top + down * dot / dots - STROKE / 2, STROKE, STROKE},
                        line->color);
    }
}

static void draw_chart(const canvas *image, int left, const chart *content)
{
    frame at = {image,
                {left + LEFT, TOP, WIDTH - LEFT - RIGHT, HEIGHT - TOP - BOTTOM},
                content->x_end,
                content->y_end};
    const chart_line *end = content->lines + content->line_count;
    for (const chart_line *line = content->lines; content->y_end == 0 && line < end; line++)
        for (ptrdiff_t i = 0; i < line->count; i++)
            at.y_end = fmax(at.y_end, line->pairs[2 * i + 1]);
    at.y_end = at.y_end > 0 ? at.y_end : 1;
    draw_grid(&at);
    const int heading = TOP - GAP - TEXT_HEIGHT;
    canvas_write(image, at.area.left, heading, content->title, INK);
    canvas_write(image, at.area.left + (at.area.width - text_width(content->x_title)) / 2,
                 HEIGHT - GAP - TEXT_HEIGHT, content->x_title, INK);
    int right = at.area.left + at.area.width;
    for (const chart_line *line = content->lines; line < end; line++) {
        char label[LABEL_SIZE];
        snprintf(label, sizeof label, line->count ? "%s %.3g" : "%s", line->name,
                 line->count ? line->pairs[2 * (ptrdiff_t)line->count - 1] : 0);
        right -= text_width(label);
        canvas_write(image, right, heading, label, line->color);
        right -= 2 * GAP;
        draw_line(&at, line);
    }
}

cli_status chart_write(const char *path, const chart *charts, int count)
{
    const canvas image = {cli_array((int64_t)count * WIDTH * HEIGHT, sizeof(uint32_t)),
                          count * WIDTH, HEIGHT};
    if (!image.pixels)
        return cli_no_memory();
    canvas_fill(&image, (box){0, 0, image.width, image.height}, BACKGROUND);
    for (int i = 0; i < count; i++)
        draw_chart(&image, i * WIDTH, &charts[i]);
    voxen_error error;
    voxen_status status = voxen_png_write(path, image.pixels, image.width, image.height, &error);
    free(image.pixels);
    return status == VOXEN_OK ? CLI_OK : cli_fail("%s", error.message);
}
