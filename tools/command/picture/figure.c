#include "figure.h"

#include <stdlib.h>

#include "command/interrupts.h"
#include "view.h"

enum {
    WIDTH = 1760,
    PANEL_HEIGHT = 560,
    GAP = 16,
    LINE = TEXT_HEIGHT + GAP,
    MAX_LEGEND_LINES = 8,
    SHADES = 5,
    UNLABELLED = 0x454B58,
};

/* Low points are darker, which lets shapes stand out from the ground. Few shades keep a palette. */
static uint32_t shaded(uint32_t color, float height)
{
    uint32_t percent = 80 + 20 * (uint32_t)(height * (SHADES - 1) + 0.5F) / (SHADES - 1),
             result = 0;
    for (int shift = 0; shift < 24; shift += 8)
        result |= (color >> shift & 0xFF) * percent / 100 << shift;
    return result;
}

static void draw_panel(const canvas *image, box area, const view_pixel *view, const figure *content,
                       const int32_t *classes)
{
    for (int y = 0; y < area.height; y++) {
        uint32_t *line = image->pixels + (int64_t)(area.top + y) * image->width + area.left;
        for (int x = 0; x < area.width; x++) {
            view_pixel seen = view[y * area.width + x];
            int32_t class = seen.point < 0 ? 0 : classes[seen.point];
            line[x] = seen.point < 0 ? PANEL
                      : class < 0    ? UNLABELLED
                                     : shaded(content->info->classes[class].color, seen.height);
        }
    }
}

/* Draws the classes that occur, and returns the y below them. */
static int draw_legend(const canvas *image, int top, const figure *content, bool *occurs)
{
    for (int64_t i = 0; i < voxen_cloud_points(content->cloud); i++) {
        if (content->predicted[i] >= 0)
            occurs[content->predicted[i]] = true;
        if (content->truth && content->truth[i] >= 0)
            occurs[content->truth[i]] = true;
    }
    int left = GAP;
    for (int32_t i = 0; i < content->info->class_count; i++) {
        const voxen_class *class = &content->info->classes[i];
        int width = TEXT_HEIGHT + GAP / 2 + text_width(class->name);
        if (!occurs[i])
            continue;
        if (left > GAP && left + width > WIDTH - GAP)
            left = GAP, top += LINE;
        canvas_fill(image, (box){left, top, TEXT_HEIGHT, TEXT_HEIGHT}, class->color);
        canvas_write(image, left + TEXT_HEIGHT + GAP / 2, top, class->name, INK);
        left += width + 2 * GAP;
    }
    return top + LINE < image->height ? top + LINE : image->height;
}

static void title_prediction(char *title, size_t size, const figure *content)
{
    int64_t scored = 0, right = 0;
    for (int64_t i = 0; content->truth && i < voxen_cloud_points(content->cloud); i++) {
        scored += content->truth[i] >= 0;
        right += content->truth[i] >= 0 && content->truth[i] == content->predicted[i];
    }
    if (scored)
        snprintf(title, size, "Prediction: %.1f%% of points right",
                 100.0 * (double)right / (double)scored);
    else
        snprintf(title, size, "Prediction");
}

static int draw(const canvas *image, box area, const view_pixel *view, const figure *content,
                bool *occurs)
{
    char title[64];
    title_prediction(title, sizeof title, content);
    canvas_fill(image, (box){0, 0, image->width, image->height}, BACKGROUND);
    canvas_write(image, area.left, GAP, title, INK);
    draw_panel(image, area, view, content, content->predicted);
    if (content->truth) {
        area.left += area.width + GAP;
        canvas_write(image, area.left, GAP, content->truth_title, INK);
        draw_panel(image, area, view, content, content->truth);
    }
    return draw_legend(image, area.top + area.height + GAP, content, occurs);
}

cli_status figure_write(const char *path, const figure *content)
{
    int panels = content->truth ? 2 : 1;
    box area = {GAP, GAP + LINE, (WIDTH - GAP) / panels - GAP, PANEL_HEIGHT * (3 - panels)};
    canvas image = {NULL, WIDTH, area.top + area.height + GAP + MAX_LEGEND_LINES * LINE};
    image.pixels = cli_array((int64_t)image.width * image.height, sizeof *image.pixels);
    bool *occurs = cli_array(content->info->class_count, sizeof *occurs);
    view_pixel *view = view_render(content->cloud, area.width, area.height);

    cli_status status = image.pixels && occurs && view ? CLI_OK : cli_no_memory();
    voxen_error error;
    interrupts_hold(HOLD_FOR_WRITING);
    if (status == CLI_OK &&
        voxen_png_write(path, image.pixels, image.width, draw(&image, area, view, content, occurs),
                        &error) != VOXEN_OK)
        status = cli_fail("%s", error.message);
    interrupts_release();
    free(view);
    free(occurs);
    free(image.pixels);
    return status;
}
