/* The cloud formats. They run in the C locale, and their messages leave out the file's name. */
#ifndef VOXEN_IO_FORMATS_H
#define VOXEN_IO_FORMATS_H

#include "../cloud.h"

/* Works on cloud->file. The caller destroys the cloud after a failure. */
typedef voxen_status io_cloud_reader(voxen_cloud *cloud, voxen_error *error);

/* Finds the file with the labels of the scan at `path`. */
typedef bool io_label_finder(char *found, size_t size, const char *path);

/* Adds the labels of the label file at `path`. */
typedef voxen_status io_label_reader(voxen_cloud *cloud, const char *path, voxen_error *error);

/* Makes the cloud the two corners that the file's header gives, or returns false. */
typedef bool io_bounds_reader(voxen_cloud *cloud, const char *path);

/* Makes cloud->file one like that at `path`, but of two blank points, or returns false. */
typedef bool io_layout_reader(voxen_cloud *cloud, const char *path);

/* An io_writer of a voxen_cloud. */
typedef voxen_status io_cloud_writer(FILE *stream, const void *content, voxen_error *error);

typedef struct io_format {
    const char *ending;
    io_cloud_reader *parse;
    io_cloud_reader *unpack; /* Runs first, and may replace the file by a plainer form of it. */
    io_bounds_reader *read_bounds;
    io_layout_reader *read_layout;
    io_label_finder *find_labels;
    io_label_reader *add_labels;
    io_cloud_writer *rewrite; /* Copies the kept file, with the cloud's changes. */
    io_cloud_writer *write;   /* Needs no kept file. */
    io_cloud_writer *check;   /* If set, it fails as `rewrite` does, but sooner. */
    const char *foreign_name; /* Of a format that is known, but not read. */
} io_format;

io_cloud_reader voxen_io_parse_kitti, voxen_io_parse_nuscenes, voxen_io_parse_las,
    voxen_io_parse_npy, voxen_io_parse_pcd, voxen_io_parse_ply, voxen_io_parse_text;
io_cloud_reader voxen_io_unpack_las, voxen_io_unpack_text;
io_bounds_reader voxen_io_read_las_bounds;
io_layout_reader voxen_io_read_las_layout;
io_label_finder voxen_io_find_kitti_labels, voxen_io_find_nuscenes_labels;
io_label_reader voxen_io_add_kitti_labels, voxen_io_add_nuscenes_labels;
io_cloud_writer voxen_io_check_laz, voxen_io_rewrite_las, voxen_io_rewrite_laz,
    voxen_io_rewrite_npy, voxen_io_rewrite_pcd, voxen_io_rewrite_ply, voxen_io_rewrite_text;
io_cloud_writer voxen_io_write_kitti_labels, voxen_io_write_nuscenes_labels, voxen_io_write_ply;

#endif
