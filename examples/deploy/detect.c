/* Runs a detector's backbone from raw points to its bird's-eye map. With CUDA, it captures one
 * frame in a graph and replays that for every scan.
 *
 *   nvcc -DWITH_CUDA detect.c $(pkg-config --cflags --libs voxen-io) -o detect
 *   ./detect model.safetensors spatial_features scan.bin > map.f32
 *
 * A scan has x, y, z and an intensity in floats. The maps are written as floats, one after another.
 */
#include <stdio.h>
#include <stdlib.h>
#include <voxen/io.h>
#include <voxen/runner.h>
#ifdef WITH_CUDA
#include <cuda_runtime_api.h>
#endif

enum { MAX_POINTS = 150000, FIELDS = 4 };

typedef struct scan {
    float points[MAX_POINTS][FIELDS];
    int32_t count;
} scan;

typedef struct detector {
    voxen_context *ctx;
    voxen_runner *runner;
    const voxen_port *output;
    voxen_matrix map; /* On the device, where a detector's head would read it. */
    scan *input;
} detector;

static void check(bool holds, const char *message)
{
    if (!holds) {
        fprintf(stderr, "%s\n", message);
        exit(EXIT_FAILURE);
    }
}

static void require(const detector *self, voxen_status status)
{
    check(status == VOXEN_OK, voxen_context_error(self->ctx));
}

static void queue_frame(const detector *self)
{
    static const voxen_frame_field fields[FIELDS] = {{"x", 0, VOXEN_FIELD_F32},
                                                     {"y", 4, VOXEN_FIELD_F32},
                                                     {"z", 8, VOXEN_FIELD_F32},
                                                     {"intensity", 12, VOXEN_FIELD_F32}};
    const voxen_frame frame = {sizeof frame,          self->input->points,
                               .points = MAX_POINTS,  .point_step = sizeof *self->input->points,
                               .field_count = FIELDS, .fields = fields};
    require(self, voxen_runner_queue(self->ctx, self->runner, NULL, NULL, NULL, &frame,
                                     &self->input->count));
    require(self, voxen_runner_dense(self->ctx, self->runner, &self->map, self->output));
}

#ifdef WITH_CUDA

static cudaStream_t stream;

static void require_cuda(cudaError_t error)
{
    check(error == cudaSuccess, cudaGetErrorString(error));
}

static scan *set_up_gpu(const detector *self)
{
    void *pinned;
    require_cuda(cudaStreamCreate(&stream));
    require(self, voxen_context_set_stream(self->ctx, stream));
    require_cuda(cudaMallocHost(&pinned, sizeof(scan)));
    return pinned;
}

/* The frame before the capture tells the runner which kernels suit this sensor. */
static void replay_frame(const detector *self)
{
    static cudaGraphExec_t executable;
    if (!executable) {
        cudaGraph_t graph;
        queue_frame(self);
        require(self, voxen_runner_check(self->ctx, self->runner));
        require_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
        queue_frame(self);
        require_cuda(cudaStreamEndCapture(stream, &graph));
        require_cuda(cudaGraphInstantiateWithFlags(&executable, graph, 0));
        require_cuda(cudaGraphDestroy(graph));
    }
    require_cuda(cudaGraphLaunch(executable, stream));
}

#endif

static void receive(scan *input, const char *path)
{
    FILE *file = fopen(path, "rb");
    check(file, "cannot open the scan");
    input->count = (int32_t)fread(input->points, sizeof *input->points, MAX_POINTS, file);
    check(fgetc(file) == EOF, "the scan has too many points");
    fclose(file);
}

static void write_map(const detector *self)
{
    const size_t count = (size_t)self->map.cols;
    float *values = malloc(count * sizeof *values);
    check(values, "out of memory");
    const voxen_matrix host = voxen_host_matrix(values, 1, self->map.cols, VOXEN_F32);
    require(self, voxen_matrix_copy(self->ctx, &host, &self->map));
    check(fwrite(values, sizeof *values, count, stdout) == count, "cannot write the map");
    free(values);
}

int main(int argc, char **argv)
{
    check(argc >= 4, "usage: detect MODEL OUTPUT SCAN...");
    static scan unpinned;
    detector self = {.input = &unpinned};
    void (*start_frame)(const detector *self) = queue_frame;
    voxen_error error;
    voxen_model *model;
    voxen_context_options where = {sizeof where, .backend = VOXEN_BACKEND_CPU};
#ifdef WITH_CUDA
    where.backend = VOXEN_BACKEND_AUTO;
#endif
    check(voxen_context_create(&self.ctx, &where, &error) == VOXEN_OK, error.message);
#ifdef WITH_CUDA
    if (voxen_context_backend(self.ctx) == VOXEN_BACKEND_CUDA)
        self.input = set_up_gpu(&self), start_frame = replay_frame;
#endif
    check(voxen_model_read(self.ctx, &model, argv[1], &error) == VOXEN_OK, error.message);
    self.output = voxen_model_find_output(model, argv[2]);
    check(self.output && self.output->layout != VOXEN_LAYOUT_SPARSE,
          "there is no such dense output; `voxen info` lists them");
    const voxen_runner_options options = {sizeof options, .max_points = MAX_POINTS,
                                          .max_rows = MAX_POINTS,
                                          .preprocessing = voxen_model_get_preprocessing(model)};
    require(&self,
            voxen_runner_create(self.ctx, &self.runner, voxen_model_get_net(model), &options));
    int64_t elements = 1;
    for (int32_t axis = 0; axis < self.output->rank; axis++)
        elements *= self.output->shape[axis];
    require(&self, voxen_matrix_allocate(self.ctx, &self.map, 1, elements, VOXEN_F32));

    for (int i = 3; i < argc; i++) {
        receive(self.input, argv[i]);
        start_frame(&self);
        require(&self, voxen_runner_check(self.ctx, self.runner));
        write_map(&self);
    }
    voxen_matrix_free(self.ctx, &self.map);
    voxen_runner_destroy(self.runner);
    voxen_model_destroy(model);
    voxen_context_destroy(self.ctx);
    return EXIT_SUCCESS;
}
