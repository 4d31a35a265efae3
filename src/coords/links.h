/* Links between points and voxels, and their lists in both directions. */
#ifndef VOXEN_COORDS_LINKS_H
#define VOXEN_COORDS_LINKS_H

#include "core/context.h"

/* All zeros is no links. Pointers are to device memory. */
typedef struct voxen_links {
    int64_t points;
    int64_t voxels;
    int64_t size;          /* Entries. */
    int32_t width;         /* Per point; or 0 if `entry_points` says whose they are. */
    bool complete;         /* Every entry has a voxel. */
    int32_t *entry_voxels; /* Negative for none. */
    int32_t *entry_points;
    void *weights;
    voxen_dtype weight_dtype;
    voxen_buffer entries;  /* Holds the three arrays above, unless they are the caller's. */
    voxen_buffer by_voxel; /* Starts, then members. Both are built on first use. */
    voxen_buffer by_point;
    const int32_t *lent_starts, *lent_members; /* The caller's, in place of `by_voxel`. */
} voxen_links;

/* Takes memory for the entries that the first four fields describe. `weight_dtype` is VOXEN_I32 for
 * no weights. */
voxen_status voxen_links_allocate(voxen_context *ctx, voxen_links *links, voxen_dtype weight_dtype);

void voxen_links_free(voxen_manager *manager, voxen_links *links);

/* For each voxel its points, or for each point its voxels. */
voxen_status voxen_links_by_voxel(voxen_context *ctx, voxen_manager *manager, voxen_lists *lists,
                                  voxen_links *links);
voxen_status voxen_links_by_point(voxen_context *ctx, voxen_manager *manager, voxen_lists *lists,
                                  voxen_links *links);

/* Writes the points' sites to scratch, as job->sites, and fails if one is beyond int32. The caller
 * sets the fields from `points` to `corners`, and `weights`. */
voxen_status voxen_make_sites(voxen_context *ctx, voxen_site_job *job);

/* Fills `links` with the rows of `map` at those sites. The caller frees them, even on failure. */
voxen_status voxen_links_locate(voxen_context *ctx, voxen_links *links, voxen_map *map,
                                voxen_site_job job);

/* Makes the points the rows whose mask is 1, and the voxels all rows. Fails on a value other than 0
 * or 1. The caller frees the links, even then. */
voxen_status voxen_links_select(voxen_context *ctx, voxen_links *links, const int32_t *mask,
                                int64_t rows);

/* Always fails, quoting the first of the device's indices that is not below `count`. */
voxen_status voxen_report_bad_index(voxen_context *ctx, const char *name, const int32_t *indices,
                                    int64_t size, int64_t count);

/* A device word that holds UINT32_MAX, in scratch, and reading it back. */
voxen_status voxen_bad_row_create(voxen_context *ctx, uint32_t **word);
voxen_status voxen_bad_row_read(voxen_context *ctx, uint32_t *row, const uint32_t *word);

#endif
