/* Searches among points. A batch is its points and its starts. */
#include "extension.h"

/* Takes the rows, the distances, two batches, the radius and `takes_first`. */
FUNCTION(find_neighbours)
{
    call c;
    if (!parse(&c, given, "OOIIIIFN"))
        return NULL;
    const argument *at = c.at;
    const voxen_point_batch points = {at[2].view, at[3].view}, queries = {at[4].view, at[5].view};
    const voxen_search_options options = {sizeof options, at[6].number, at[7].integer != 0};
    return none_if(RUN(
        &c, voxen_find_neighbours(c.ctx, at[0].matrix, at[1].matrix, &points, &queries, &options)));
}

FUNCTION(sample_farthest)
{
    call c;
    if (!parse(&c, given, "OIII"))
        return NULL;
    const voxen_point_batch points = {c.at[2].view, c.at[3].view};
    return none_if(RUN(&c, voxen_sample_farthest(c.ctx, c.at[0].matrix, c.at[1].matrix, &points)));
}

PyMethodDef search_functions[] = {ENTRY(find_neighbours), ENTRY(sample_farthest), {0}};
