/* PNG files. A picture of few colours gets a palette, which about halves the file. */
#include "support.h"

#include <png.h>
#include <stdlib.h>

enum { MAX_PALETTE = 256, CHANNELS = 3, MAX_SIDE = 1 << 14 };

typedef struct picture {
    const uint32_t *pixels;
    int32_t width, height;
} picture;

/* Returns the number of colours, or 0 if there are too many. */
static int index_colors(uint8_t *indices, uint32_t palette[MAX_PALETTE], const uint32_t *pixels,
                        size_t count)
{
    int colors = 0;
    for (size_t i = 0; i < count; i++) {
        int index = i > 0 && pixels[i] == pixels[i - 1] ? indices[i - 1] : 0;
        while (index < colors && palette[index] != pixels[i])
            index++;
        if (index == MAX_PALETTE)
            return 0;
        if (index == colors)
            palette[colors++] = pixels[i];
        indices[i] = (uint8_t)index;
    }
    return colors;
}

static void split_channels(uint8_t *bytes, const uint32_t *colors, size_t count)
{
    for (size_t i = 0; i < count; i++)
        for (int channel = 0; channel < CHANNELS; channel++)
            bytes[i * CHANNELS + channel] = (uint8_t)(colors[i] >> 8 * (CHANNELS - 1 - channel));
}

static voxen_status write_png(FILE *stream, const void *content, voxen_error *error)
{
    const picture *source = content;
    size_t count = (size_t)source->width * (size_t)source->height;
    uint8_t *bytes = malloc(count * CHANNELS);
    if (!bytes)
        return io_no_memory(error);

    uint32_t palette[MAX_PALETTE];
    uint8_t palette_bytes[MAX_PALETTE * CHANNELS];
    int colors = index_colors(bytes, palette, source->pixels, count);
    if (colors)
        split_channels(palette_bytes, palette, (size_t)colors);
    else
        split_channels(bytes, source->pixels, count);

    png_image image = {
        .version = PNG_IMAGE_VERSION,
        .width = (png_uint_32)source->width,
        .height = (png_uint_32)source->height,
        .format = colors ? PNG_FORMAT_RGB_COLORMAP : PNG_FORMAT_RGB,
        .colormap_entries = (png_uint_32)colors,
    };
    bool written = png_image_write_to_stdio(&image, stream, 0, bytes, 0, palette_bytes);
    free(bytes);
    return written ? VOXEN_OK : io_fail(error, VOXEN_ERR_IO, "cannot write: %s", image.message);
}

voxen_status voxen_png_write(const char *path, const uint32_t *pixels, int32_t width,
                             int32_t height, voxen_error *error)
{
    IO_CHECK_NOT_NULL(error, path);
    IO_CHECK_NOT_NULL(error, pixels);
    if (width < 1 || height < 1 || width > MAX_SIDE || height > MAX_SIDE)
        return io_fail(error, VOXEN_ERR_ARGUMENT,
                       "a picture's sides are 1 to %d pixels, not %d by %d", MAX_SIDE, width,
                       height);
    picture source = {pixels, width, height};
    return io_in_file(error, path, voxen_io_write_file(path, write_png, &source, error));
}
