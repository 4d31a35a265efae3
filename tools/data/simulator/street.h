/* Generated street scenes, and a spinning LiDAR that scans them. Units are metres; z is up, the
 * road is at z = 0, and the street runs along x. */
#ifndef TOOLS_DATA_SIMULATOR_STREET_H
#define TOOLS_DATA_SIMULATOR_STREET_H

#include "command/cli.h"
#include "data/random.h"
#include "voxen/io.h"

/* SemanticKITTI's raw ids. */
typedef enum street_label {
    STREET_CAR = 10,
    STREET_PERSON = 30,
    STREET_ROAD = 40,
    STREET_SIDEWALK = 48,
    STREET_BUILDING = 50,
    STREET_FENCE = 51,
    STREET_VEGETATION = 70,
    STREET_TRUNK = 71,
    STREET_TERRAIN = 72,
    STREET_POLE = 80,
    STREET_SIGN = 81,
} street_label;

typedef enum solid_shape { SOLID_BOX, SOLID_CYLINDER, SOLID_ELLIPSOID } solid_shape;

/* Upright, and aligned with the axes. */
typedef struct solid {
    solid_shape shape;
    street_label label;
    double centre[3];
    double radius[3];
    double reflectance;
    double depth; /* Returns come from up to this far inside, as they do in foliage. */
} solid;

enum { MAX_SOLIDS = 512 };

typedef struct street {
    solid solids[MAX_SOLIDS];
    int count;
    double sensor_y;
} street;

void street_generate(street *scene, random_source *random);

/* Scans the street of this seed with 64 beams and `columns` shots per turn. The cloud is in the
 * sensor's frame, with the fields "intensity" and "label". */
cli_status street_scan(voxen_cloud **cloud, uint64_t seed, int columns);

#endif
