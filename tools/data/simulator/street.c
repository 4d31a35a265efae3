/* Laying out a street: on each side a pavement, a verge, fences or hedges, and houses. */
#include "street.h"

enum { LEFT = 1, RIGHT = -1 };

static const double street_reach = 50; /* Along x, each way. */
static const double kerb_height = 0.14;

typedef struct builder {
    street *scene;
    random_source *random;
    int side; /* Multiplies every y. */
} builder;

static double between(const builder *site, double low, double high)
{
    return random_between(site->random, low, high);
}

/* Reflectances overlap, so that they help a network but do not give the answer. */
static double typical_reflectance(street_label label)
{
    switch (label) {
    case STREET_SIGN:
        return 0.8;
    case STREET_ROAD:
    case STREET_CAR:
        return 0.2;
    case STREET_VEGETATION:
    case STREET_TERRAIN:
        return 0.4;
    default:
        return 0.3;
    }
}

typedef struct placement {
    double x, y, bottom;
    double length, width, height;
} placement;

static void add(const builder *site, solid_shape shape, street_label label, placement at)
{
    if (site->scene->count == MAX_SOLIDS)
        return;
    site->scene->solids[site->scene->count++] = (solid){
        shape,
        label,
        {at.x, site->side * at.y, at.bottom + at.height / 2},
        {at.length / 2, at.width / 2, at.height / 2},
        random_around(site->random, typical_reflectance(label), 0.08),
        label == STREET_VEGETATION ? 0.5
        : label == STREET_TERRAIN  ? 0.2
                                   : 0,
    };
}

static void add_ground(const builder *site, street_label label, double from, double to, double top)
{
    add(site, SOLID_BOX, label,
        (placement){0, (from + to) / 2, top - 1, 4 * street_reach, to - from, 1});
}

static void add_car(const builder *site, double x, double y)
{
    double length = between(site, 3.8, 4.8), body = between(site, 0.6, 0.8);
    double cabin_x = x + between(site, -0.4, 0.4);
    add(site, SOLID_BOX, STREET_CAR, (placement){x, y, 0.25, length, 1.8, body});
    add(site, SOLID_BOX, STREET_CAR, (placement){cabin_x, y, 0.25 + body, length / 2, 1.6, 0.5});
    for (int axle = -1; axle <= 1; axle += 2)
        add(site, SOLID_BOX, STREET_CAR, (placement){x + axle * length / 3, y, 0, 0.6, 1.8, 0.3});
}

static void add_tree(const builder *site, double x, double y)
{
    double trunk = between(site, 1.8, 2.8), girth = between(site, 0.3, 0.6);
    double crown = between(site, 2.5, 4.5);
    add(site, SOLID_CYLINDER, STREET_TRUNK, (placement){x, y, 0, girth, girth, trunk + 0.5});
    add(site, SOLID_ELLIPSOID, STREET_VEGETATION, (placement){x, y, trunk, crown, crown, crown});
}

static void add_bush(const builder *site, double x, double y)
{
    double length = between(site, 1.2, 3), height = between(site, 1.4, 2.4);
    add(site, SOLID_ELLIPSOID, STREET_VEGETATION, (placement){x, y, -0.4, length, 1.6, height});
}

static void add_pole(const builder *site, double x, double y)
{
    bool has_sign = random_chance(site->random, 0.5);
    add(site, SOLID_CYLINDER, STREET_POLE, (placement){x, y, 0, 0.16, 0.16, has_sign ? 2.2 : 6});
    if (has_sign)
        add(site, SOLID_BOX, STREET_SIGN, (placement){x, y, 2.2, 0.06, 0.8, 0.8});
}

static void add_person(const builder *site, double x, double y)
{
    double shoulders = between(site, 1.35, 1.6);
    add(site, SOLID_CYLINDER, STREET_PERSON, (placement){x, y, 0, 0.35, 0.5, shoulders + 0.1});
    add(site, SOLID_ELLIPSOID, STREET_PERSON,
        (placement){x, y, shoulders + 0.08, 0.22, 0.22, 0.28});
}

typedef struct row {
    void (*add)(const builder *site, double x, double y);
    double least_gap, greatest_gap;
    double nearest, furthest;
} row;

static void add_row(const builder *site, row plan)
{
    double x = between(site, 0, plan.greatest_gap) - street_reach;
    while (x < street_reach) {
        plan.add(site, x, between(site, plan.nearest, plan.furthest));
        x += between(site, plan.least_gap, plan.greatest_gap);
    }
}

/* Plots begin at `edge`. Each has a house, and most have a fence or a hedge in front. */
static void add_plots(const builder *site, double edge)
{
    double start = -street_reach - between(site, 0, 10);
    while (start < street_reach) {
        double length = between(site, 10, 20), x = start + length / 2;
        double garden = between(site, 3, 8), house = length - between(site, 1, 6);
        double height = between(site, 5, 11), barrier = between(site, 0.9, 1.5);
        add(site, SOLID_BOX, STREET_BUILDING,
            (placement){x, edge + garden + 5, 0, house, 10, height});
        double choice = between(site, 0, 1);
        if (choice < 0.35)
            add(site, SOLID_BOX, STREET_FENCE, (placement){x, edge, 0, length - 3, 0.08, barrier});
        else if (choice < 0.55)
            add(site, SOLID_BOX, STREET_VEGETATION,
                (placement){x, edge, 0, length - 3, 1, barrier});
        start += length;
    }
}

static void build_side(const builder *site)
{
    double kerb = between(site, 4.2, 6), verge = kerb + between(site, 1.8, 3.2);
    double plots = verge + between(site, 1.5, 4);
    add_ground(site, STREET_SIDEWALK, kerb, verge, kerb_height);
    add_ground(site, STREET_TERRAIN, verge, 2 * street_reach, kerb_height + between(site, 0, 0.08));
    add_row(site, (row){add_car, 5.5, 16, kerb - 1.2, kerb - 1});
    add_row(site, (row){add_pole, 9, 22, kerb + 0.3, kerb + 0.5});
    add_row(site, (row){add_person, 4, 22, kerb + 0.8, verge - 0.3});
    add_row(site, (row){add_tree, 6, 18, verge + 0.5, plots - 0.5});
    add_row(site, (row){add_bush, 5, 20, plots + 1, plots + 2.5});
    add_plots(site, plots);
}

void street_generate(street *scene, random_source *random)
{
    scene->count = 0;
    scene->sensor_y = random_around(random, 0, 1);
    const builder left = {scene, random, LEFT}, right = {scene, random, RIGHT};
    add_ground(&left, STREET_ROAD, -street_reach, street_reach, 0);
    build_side(&left);
    build_side(&right);
}
