/* libvoxen-io: point-cloud files, model files and pictures. Link with `pkg-config voxen-io`.
 *
 * A failed call leaves its message in `error`, which may be null. Every writer replaces its file
 * in one step or leaves it untouched.
 */
#ifndef VOXEN_IO_H
#define VOXEN_IO_H

#include "voxen/frame.h"
#include "voxen/train.h"

/* Clouds */

/** Positions in double precision, and any number of named values per point. All on the host. */
typedef struct voxen_cloud voxen_cloud;

/** One value per point, valid while its cloud lives. Only the library creates this struct, and it
 * may grow. Later releases may add types, which voxen_field_get() will know. */
typedef struct voxen_field {
    const char *name;
    voxen_field_type type;
    void *values;
} voxen_field;

/** Creates a cloud of `points` points at the origin, without fields. */
VOXEN_API voxen_status voxen_cloud_create(voxen_cloud **cloud, int64_t points, voxen_error *error);

/** Null is ignored. */
VOXEN_API void voxen_cloud_destroy(voxen_cloud *cloud);

VOXEN_API int64_t voxen_cloud_points(const voxen_cloud *cloud);

/** x, y and z of each point in turn. They may be written to, and need not be finite. */
VOXEN_API double *voxen_cloud_positions(const voxen_cloud *cloud);

/** The fields, in the order of the file. x, y and z are not among them. An array NAME gives
 * NAME_0 and so on, a packed colour gives red, green and blue, and text gives no field. */
VOXEN_API int32_t voxen_cloud_field_count(const voxen_cloud *cloud);
VOXEN_API const voxen_field *voxen_cloud_field(const voxen_cloud *cloud, int32_t index);

/** Finds the field called `name`; failing that, one that differs in letter case, spacing or
 * CloudCompare's prefix "scalar_"; failing that, one with a synonym from docs/files.md. A null name
 * asks for the labels. None is VOXEN_ERR_NOT_FOUND, and two that are equally good
 * VOXEN_ERR_ARGUMENT. */
VOXEN_API voxen_status voxen_cloud_find_field(const voxen_cloud *cloud, const voxen_field **field,
                                              const char *name, voxen_error *error);

/** Adds a field of zeros under a name that is not taken. `field` may be null. */
VOXEN_API voxen_status voxen_cloud_add_field(voxen_cloud *cloud, const voxen_field **field,
                                             const char *name, voxen_field_type type,
                                             voxen_error *error);

/** `point` must be a point of the field's cloud. */
VOXEN_API double voxen_field_get(const voxen_field *field, int64_t point);

/** Whether the value is a measurement: finite, and no mark for missing data (docs/files.md). */
VOXEN_API bool voxen_field_has_data(const voxen_field *field, int64_t point);

/** Returns false and stores nothing if the field's type cannot hold `value`. f32 rounds. */
VOXEN_API bool voxen_field_set(const voxen_field *field, int64_t point, double value);

/** A unit of length is given as its size in metres, and is 0 if it is unknown. These two convert
 * to and from names such as "m", "ft" and "us-ft". They return 0 and null for any other unit. */
VOXEN_API double voxen_unit_from_name(const char *name);
VOXEN_API const char *voxen_unit_name(double unit);

typedef struct voxen_cloud_options {
    size_t struct_size;
    /** Also read labels that the format keeps in a second file, if there is one. For NAME.bin that
     * is ../labels/NAME.label or else NAME.label, and for NAME.pcd.bin it is NAME_lidarseg.bin. */
    bool label_file;
    bool keep_file; /**< Keep the file in memory, to be written again in its format. */
    /** Names for the columns of text, plain NPY arrays and .bin files, such as "x,y,z,label". */
    const char *columns;
    double horizontal_unit, vertical_unit; /**< Each serves a file that does not declare it. */
    /** If the file's header gives its bounds, read only those: the cloud is then two points, the
     * lowest and the highest corner, without fields. Other files are read whole. */
    bool bounds_suffice;
    /** If the file's header gives its fields, read only that: the cloud is then two blank points,
     * for voxen_cloud_check_write(). Other files are read whole. */
    bool layout_suffices;
} voxen_cloud_options;

/** Reads any format of docs/files.md, by the ending of `path`. `options` may be null. */
VOXEN_API voxen_status voxen_cloud_read(voxen_cloud **cloud, const char *path,
                                        const voxen_cloud_options *options, voxen_error *error);

/** Finds the second file from which `label_file` would read the labels of the cloud at `path`.
 * Returns false if there is none, or if its path does not fit in `size` bytes. */
VOXEN_API bool voxen_cloud_find_label_file(char *found, size_t size, const char *path);

/** How a file was understood. Only the library creates this struct, and it may grow. */
typedef struct voxen_cloud_source {
    const char *description; /**< For people, such as "LAS 1.4, point format 6". */
    int32_t column_count;
    const char *const *columns; /**< As the file names them, the axes included. */
    /** Of x and y, and of z, which has the horizontal unit unless another is given. */
    double horizontal_unit, vertical_unit;
    bool is_unprojected; /**< The file declares longitude and latitude, or geocentric axes. */
    int32_t epsg_code;   /**< Of a system that the file names without giving its unit; else 0. */
} voxen_cloud_source;

/** Valid while the cloud lives. Null if it did not come from a file. */
VOXEN_API const voxen_cloud_source *voxen_cloud_get_source(const voxen_cloud *cloud);

/** Writes a cloud in the format that the ending of `path` stands for.
 *
 * If the cloud has kept a file of that format, this is a copy of that file in which changed values
 * are replaced and added fields appended. Any cloud can be written as binary PLY, and its labels
 * alone as .label (SemanticKITTI, with the field "instance") or _lidarseg.bin (nuScenes).
 */
VOXEN_API voxen_status voxen_cloud_write(const voxen_cloud *cloud, const char *path,
                                         voxen_error *error);

/** Fails as voxen_cloud_write() would for the cloud's names and values, but writes nothing. */
VOXEN_API voxen_status voxen_cloud_check_write(const voxen_cloud *cloud, const char *path,
                                               voxen_error *error);

/** Whether the formats that these names stand for can be read or written. `kept_path` is the file
 * that the cloud has kept, or null. */
VOXEN_API bool voxen_cloud_can_read(const char *path);
VOXEN_API bool voxen_cloud_can_write(const char *path, const char *kept_path);

/* Models. docs/model-format.md describes the file. */

/** One output channel. */
typedef struct voxen_class {
    const char *name;
    uint32_t color; /**< 0xRRGGBB */
    int32_t code_count;
    const int32_t *codes; /**< The labels that mean this class in files. The first is written. */
} voxen_class;

typedef struct voxen_range {
    double low, high;
} voxen_range;

/** What a model holds besides its network. Each part may be left at zero. */
typedef struct voxen_model_info {
    size_t struct_size;

    double voxel_size; /**< Preprocessing: features are averaged over voxels with this edge. */
    int32_t feature_count;
    const voxen_feature *features;

    int32_t class_count;
    const voxen_class *classes;
    int32_t ignored_count;
    const int32_t *ignored_codes; /**< Labels that are neither trained on nor scored. */

    const char *training;    /**< Free text on how the model was made. */
    const char *label_field; /**< Where files keep their labels, if not under a usual name. */

    double unit; /**< Of the preprocessing. Clouds in other known units are converted to it. */
    voxen_range density;       /**< Of the training clouds, in points per square unit. */
    const voxen_range *ranges; /**< Null, or per feature the usual values of its field. */

    bool from_lowest; /**< Preprocessing: voxels count from a cloud's lowest, as in Pointcept. */
    const voxen_voxel_grid *grid; /**< Preprocessing: in place of `voxel_size`, for a runner. */

    int32_t input_count, output_count; /**< The network's, or zeros. */
    const voxen_port *inputs, *outputs;
} voxen_model_info;

/** A loaded model file. */
typedef struct voxen_model voxen_model;

/** Writes a finished network with its parameters. The same arguments give the same bytes.
 *
 * `info` may be null. With an `optimizer`, the file is also a checkpoint to resume training from.
 */
VOXEN_API voxen_status voxen_model_write(voxen_context *ctx, const char *path, const voxen_net *net,
                                         const voxen_model_info *info, voxen_optimizer *optimizer,
                                         voxen_error *error);

/** Loads a model onto the context's device. A damaged file fails with VOXEN_ERR_FORMAT and one
 * from a newer release with VOXEN_ERR_UNSUPPORTED. */
VOXEN_API voxen_status voxen_model_read(voxen_context *ctx, voxen_model **model, const char *path,
                                        voxen_error *error);

/** Likewise, from the bytes of a file, which need not outlive the call. */
VOXEN_API voxen_status voxen_model_read_memory(voxen_context *ctx, voxen_model **model,
                                               const void *data, size_t size, voxen_error *error);

/** Destroys the model and its network. Null is ignored. */
VOXEN_API void voxen_model_destroy(voxen_model *model);

/** Both belong to the model. Set `struct_size` anew in a copy of the information. */
VOXEN_API voxen_net *voxen_model_get_net(voxen_model *model);
VOXEN_API const voxen_model_info *voxen_model_get_info(const voxen_model *model);

/** That part of the information, for a runner. Null if the model has none. */
VOXEN_API const voxen_preprocessing *voxen_model_get_preprocessing(const voxen_model *model);

/** Null if the model names no such output. */
VOXEN_API const voxen_port *voxen_model_find_output(const voxen_model *model, const char *name);

/** Gives a checkpoint's optimiser state to a new optimiser of the model's network. Fails with
 * VOXEN_ERR_NOT_FOUND if the file was no checkpoint. */
VOXEN_API voxen_status voxen_model_resume(voxen_context *ctx, const voxen_model *model,
                                          voxen_optimizer *optimizer, voxen_error *error);

/** Gives the factors that bring x, y and z into the model's unit. They are 1 if the cloud's unit or
 * the model's is unknown. A cloud that is not projected fails with VOXEN_ERR_UNSUPPORTED. */
VOXEN_API voxen_status voxen_cloud_unit_factors(const voxen_cloud *cloud, double factors[3],
                                                const voxen_model_info *info, voxen_error *error);

/** Whether a model looks at a point, or else why not. docs/surveys.md has the rules. Later releases
 * may add reasons. */
typedef enum voxen_verdict {
    VOXEN_POINT_USED = 0,
    VOXEN_POINT_NO_POSITION = 1,
    VOXEN_POINT_WITHHELD = 2,
    VOXEN_POINT_NOISE = 3,   /**< By its class in the file. */
    VOXEN_POINT_OUTLIER = 4, /**< By its distance from the others. */
} voxen_verdict;

/** Writes each point's voxen_verdict. Without preprocessing in `info`, which may be null, no point
 * is an outlier. */
VOXEN_API voxen_status voxen_cloud_screen(const voxen_cloud *cloud, uint8_t *verdicts,
                                          const voxen_model_info *info, voxen_error *error);

/** Applies a model's preprocessing to every point, on the host and from any thread.
 *
 * Positions are converted to the model's unit. Heights are measured from the points that
 * voxen_cloud_screen() passes, and a mark for missing data gives the feature 0.
 *
 * `coordinates`, i32 [points, 4], receives `batch` and floor(position / voxel_size), less the
 * lowest such voxel if the model counts from that. `features` is f32 [points, feature_count]. A
 * value that is not finite or out of range is VOXEN_ERR_RANGE; but if `coordinates` is null, such a
 * point only gets NaN for every feature.
 */
VOXEN_API voxen_status voxen_cloud_preprocess(const voxen_cloud *cloud,
                                              const voxen_matrix *coordinates,
                                              const voxen_matrix *features,
                                              const voxen_model_info *info, int32_t batch,
                                              voxen_error *error);

typedef struct voxen_segment_options {
    size_t struct_size;
    voxen_dtype dtype; /**< Of the activations. Default: the type of the parameters. */
    /** A cloud that needs more of the device's memory than this is cut into overlapping tiles.
     * Default: 1 GiB on the CPU and 4 GiB on a GPU. */
    size_t memory_bytes;
    int32_t overlap;   /**< The voxels around a tile that it sees. Default 64. */
    float *confidence; /**< If set, host memory for the probability of each point's class. */
    /** If set, called after each tile with the number of points that are done. */
    void (*progress)(void *user, int64_t points);
    void *user;
    float *probabilities; /**< If set, host memory for [points, the network's classes]. */
} voxen_segment_options;

/** Preprocesses the cloud, runs the network, and writes the index of each point's best class to
 * `classes`, which is host memory. A point that voxen_cloud_screen() does not pass, or whose
 * features are not finite, is not seen by the network and gets -1. `options` may be null. */
VOXEN_API voxen_status voxen_cloud_segment(voxen_context *ctx, const voxen_cloud *cloud,
                                           int32_t *classes, voxen_net *net,
                                           const voxen_model_info *info,
                                           const voxen_segment_options *options,
                                           voxen_error *error);

/* Pictures */

/** Writes 0xRRGGBB pixels, row by row from the top. */
VOXEN_API voxen_status voxen_png_write(const char *path, const uint32_t *pixels, int32_t width,
                                       int32_t height, voxen_error *error);

#endif
