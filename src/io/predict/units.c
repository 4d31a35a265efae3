/* Units of length, and converting a cloud to a model's. */
#include "../cloud.h"

#include <math.h>

enum { MAX_SPELLINGS = 16 };

/* The two feet differ by two parts in a million, which is metres in a state plane coordinate. */
static const double rounding = 5e-7;

static const struct {
    double metres;
    const char *names[MAX_SPELLINGS];
} units[] = {
    {1, {"m", "metre", "meter", "metres", "meters"}},
    {0.3048,
     {"ft", "foot", "feet", "international foot", "international feet", "ift", "intl ft",
      "intl feet"}},
    {1200.0 / 3937,
     {"us-ft", "ftUS", "us-feet", "US survey foot", "US survey feet", "Foot_US", "feet US",
      "US foot", "US survey ft", "survey foot", "survey feet", "survey ft", "sft"}},
    {0.01, {"cm", "centimetre", "centimeter", "centimetres", "centimeters"}},
    {0.001, {"mm", "millimetre", "millimeter", "millimetres", "millimeters"}},
    {1000, {"km", "kilometre", "kilometer", "kilometres", "kilometers"}},
    {0.0254, {"in", "inch", "inches"}},
};

double voxen_unit_from_name(const char *name)
{
    for (int i = 0; name && i < COUNT_OF(units); i++)
        for (const char *const *spelling = units[i].names; *spelling; spelling++)
            if (voxen_io_same_letters(name, *spelling, " _-."))
                return units[i].metres;
    return 0;
}

const char *voxen_unit_name(double unit)
{
    for (int i = 0; i < COUNT_OF(units); i++)
        if (fabs(unit / units[i].metres - 1) < rounding)
            return units[i].names[0];
    return NULL;
}

double voxen_io_round_unit(double unit)
{
    const char *name = voxen_unit_name(unit);
    return name ? voxen_unit_from_name(name) : unit > 0 && isfinite(unit) ? unit : 0;
}

voxen_status voxen_cloud_unit_factors(const voxen_cloud *cloud, double factors[3],
                                      const voxen_model_info *info, voxen_error *error)
{
    IO_CHECK_NOT_NULL(error, cloud);
    IO_CHECK_NOT_NULL(error, factors);
    voxen_model_info model;
    IO_TRY(voxen_io_read_options(&model, sizeof model, info, error));
    const voxen_cloud_source *source = &cloud->source;
    if (source->is_unprojected)
        return io_fail(
            error, VOXEN_ERR_UNSUPPORTED,
            "the positions are longitude and latitude in degrees, or geocentric; project "
            "them first, as with: pdal translate IN OUT reprojection "
            "--filters.reprojection.out_srs=EPSG:CODE");
    for (int axis = 0; axis < IO_AXES; axis++) {
        const double unit = axis < 2 ? source->horizontal_unit : source->vertical_unit;
        factors[axis] = unit > 0 && model.unit > 0 ? unit / model.unit : 1;
    }
    return VOXEN_OK;
}
