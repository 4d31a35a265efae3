/* Pixels in memory, with boxes and text. Colours are 0xRRGGBB. */
#ifndef TOOLS_COMMAND_PICTURE_CANVAS_H
#define TOOLS_COMMAND_PICTURE_CANVAS_H

#include <stdint.h>

enum { TEXT_HEIGHT = 16, BACKGROUND = 0x0E1117, PANEL = 0x171B24, INK = 0xE6E9EF };

typedef struct canvas {
    uint32_t *pixels;
    int width, height;
} canvas;

typedef struct box {
    int left, top, width, height;
} box;

/* Both clip to the canvas. */
void canvas_fill(const canvas *image, box area, uint32_t color);
void canvas_write(const canvas *image, int left, int top, const char *text, uint32_t color);

int text_width(const char *text);

#endif
