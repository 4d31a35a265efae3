/* The units in the well-known text of a coordinate system, in version 1, ESRI's and version 2.
 *
 * The text is nested nodes, KEYWORD[...]. A system's unit is a node in it or in one of its axes;
 * those deeper down belong to its ellipsoid or its parameters.
 */
#include "las.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { MAX_DEPTH = 32, MAX_KEYWORDS = 8, UNIT_TEXT_SIZE = 128 };

typedef enum kind { OTHER, PLANAR, GLOBAL, VERTICAL, WRAPPER, AXIS, UNIT, KINDS } kind;

static const char *const keywords[KINDS][MAX_KEYWORDS] = {
    [PLANAR] = {"PROJCS", "PROJCRS", "PROJECTEDCRS", "DERIVEDPROJCRS", "LOCAL_CS", "ENGCRS",
                "ENGINEERINGCRS"},
    [GLOBAL] = {"GEOGCS", "GEOGCRS", "GEOGRAPHICCRS", "GEOCCS", "GEODCRS", "GEODETICCRS"},
    [VERTICAL] = {"VERT_CS", "VERTCS", "VERTCRS", "VERTICALCRS"},
    [WRAPPER] = {"COMPD_CS", "COMPOUNDCRS", "BOUNDCRS", "SOURCECRS"},
    [AXIS] = {"AXIS"},
    [UNIT] = {"UNIT", "LENGTHUNIT"},
};

static kind kind_of(io_span word, kind parent)
{
    for (kind each = PLANAR; each < KINDS; each++)
        for (const char *const *keyword = keywords[each]; *keyword; keyword++)
            if (voxen_io_word_is(word, *keyword))
                return parent == OTHER || (each <= GLOBAL && parent != WRAPPER) ? OTHER : each;
    return OTHER;
}

/* Reads "NAME",FACTOR. Some writers give feet the factor 1, and then the name counts. */
static double read_unit(const char *at, const char *end)
{
    char text[UNIT_TEXT_SIZE] = "";
    memcpy(text, at, end - at < UNIT_TEXT_SIZE ? (size_t)(end - at) : UNIT_TEXT_SIZE - 1);
    char *name = strchr(text, '"'), *rest = name ? strchr(name + 1, '"') : NULL;
    if (!rest)
        return 0;
    *rest++ = '\0';
    const double factor = voxen_io_round_unit(strtod(rest + strspn(rest, ", \t\r\n"), NULL));
    const double named = voxen_unit_from_name(name + 1);
    return (factor == 1 || factor == 0) && named > 0 ? named
           : strcasecmp(name + 1, "unknown") == 0    ? 0
                                                     : factor;
}

void voxen_wkt_find_units(voxen_cloud_source *source, io_span text)
{
    kind open[MAX_DEPTH] = {WRAPPER};
    int depth = 0, planar_axes = 0;
    bool is_quoted = false;
    io_span word = {text.text, 0};
    for (const char *at = text.text, *end = at + text.length; at < end && *at; at++) {
        is_quoted ^= *at == '"';
        if (is_quoted || isspace((unsigned char)*at))
            continue;
        if (isalpha((unsigned char)*at) || *at == '_') {
            word = word.text + word.length == at ? (io_span){word.text, word.length + 1}
                                                 : (io_span){at, 1};
            continue;
        }
        depth -= (*at == ']' || *at == ')') && depth > 0;
        if (*at != '[' && *at != '(')
            continue;
        if (depth + 1 == MAX_DEPTH)
            return;
        const kind parent = open[depth], node = kind_of(word, parent);
        const kind system = parent == AXIS ? open[depth - 1] : parent;
        open[++depth] = node;
        planar_axes += node == AXIS && parent == PLANAR;
        source->is_unprojected |= node == GLOBAL && source->horizontal_unit == 0;
        if (node != UNIT || (system != PLANAR && system != VERTICAL))
            continue;
        const bool is_up = system == VERTICAL || (parent == AXIS && planar_axes == IO_AXES);
        double *unit = is_up ? &source->vertical_unit : &source->horizontal_unit;
        if (*unit == 0 && (is_up || !source->is_unprojected))
            *unit = read_unit(at, end);
    }
}
