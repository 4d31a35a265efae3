#include "canvas.h"

#include <stb_easy_font.h>

enum { TEXT_SCALE = 2, MAX_CHARACTERS = 120, MAX_QUADS_PER_CHARACTER = 16, CORNERS = 4 };

typedef struct corner {
    float x, y, z;
    unsigned char color[4];
} corner;

void canvas_fill(const canvas *image, box area, uint32_t color)
{
    for (int y = area.top < 0 ? 0 : area.top; y < area.top + area.height && y < image->height; y++)
        for (int x = area.left < 0 ? 0 : area.left; x < area.left + area.width && x < image->width;
             x++)
            image->pixels[(int64_t)y * image->width + x] = color;
}

/* The font has printable ASCII only, and does not check. */
static void make_printable(char printable[MAX_CHARACTERS + 1], const char *text)
{
    int length = 0;
    for (; length < MAX_CHARACTERS && text[length]; length++)
        printable[length] = (char)(text[length] >= ' ' && text[length] <= '~' ? text[length] : '?');
    printable[length] = '\0';
}

void canvas_write(const canvas *image, int left, int top, const char *text, uint32_t color)
{
    char printable[MAX_CHARACTERS + 1];
    corner quads[MAX_CHARACTERS * MAX_QUADS_PER_CHARACTER][CORNERS];
    make_printable(printable, text);
    stb_easy_font_spacing(0);
    int count = stb_easy_font_print(0, 0, printable, NULL, quads, sizeof quads);
    for (int i = 0; i < count; i++) {
        corner first = quads[i][0], last = quads[i][2];
        box stroke = {left + TEXT_SCALE * (int)first.x, top + TEXT_SCALE * (int)first.y,
                      TEXT_SCALE * (int)(last.x - first.x), TEXT_SCALE * (int)(last.y - first.y)};
        canvas_fill(image, stroke, color);
    }
}

int text_width(const char *text)
{
    char printable[MAX_CHARACTERS + 1];
    make_printable(printable, text);
    (void)stb_easy_font_height; /* The header defines it, and would have it reported as unused. */
    return TEXT_SCALE * stb_easy_font_width(printable);
}
