// label.c for one scan, with the handles in smart pointers and the errors as exceptions.
#include <algorithm>
#include <iostream>
#include <memory>
#include <stdexcept>
#include <vector>
#include <voxen/io.h>
#include <voxen/runner.h>

namespace {

template <class Handle>
using Owner = std::unique_ptr<Handle, void (*)(Handle *)>;

void check(voxen_status status, const voxen_error &error)
{
    if (status != VOXEN_OK)
        throw std::runtime_error(error.message);
}

void check(voxen_status status, const voxen_context *ctx)
{
    if (status != VOXEN_OK)
        throw std::runtime_error(voxen_context_error(ctx));
}

void label(voxen_context *ctx, voxen_model *model, const voxen_cloud *cloud)
{
    const voxen_model_info *info = voxen_model_get_info(model);
    const int64_t points = voxen_cloud_points(cloud), columns = 4;
    voxen_runner_options limits{};
    limits.struct_size = sizeof limits;
    limits.max_points = points;
    limits.max_rows = 8 * points;
    voxen_runner *runner = nullptr;
    check(voxen_runner_create(ctx, &runner, voxen_model_get_net(model), &limits), ctx);
    const Owner<voxen_runner> owner(runner, voxen_runner_destroy);

    std::vector<int32_t> cells(points * columns);
    std::vector<float> inputs(points * info->feature_count), outputs(points * info->class_count);
    const auto coordinates = voxen_host_matrix(cells.data(), points, columns, VOXEN_I32);
    const auto features = voxen_host_matrix(inputs.data(), points, info->feature_count, VOXEN_F32);
    const auto scores = voxen_host_matrix(outputs.data(), points, info->class_count, VOXEN_F32);
    voxen_error error;
    check(voxen_cloud_preprocess(cloud, &coordinates, &features, info, 0, &error), error);
    check(voxen_runner_run(ctx, runner, &scores, &coordinates, &features), ctx);
    for (auto row = outputs.begin(); row != outputs.end(); row += info->class_count)
        std::cout << info->classes[std::max_element(row, row + info->class_count) - row].name
                  << '\n';
}

} // namespace

int main(int argc, char **argv)
{
    try {
        if (argc != 3)
            throw std::runtime_error("usage: label-cpp MODEL SCAN");
        voxen_error error;
        voxen_context *ctx = nullptr;
        check(voxen_context_create(&ctx, nullptr, &error), error);
        const Owner<voxen_context> context_owner(ctx, voxen_context_destroy);
        voxen_model *model = nullptr;
        check(voxen_model_read(ctx, &model, argv[1], &error), error);
        const Owner<voxen_model> model_owner(model, voxen_model_destroy);
        voxen_cloud *cloud = nullptr;
        check(voxen_cloud_read(&cloud, argv[2], nullptr, &error), error);
        const Owner<voxen_cloud> cloud_owner(cloud, voxen_cloud_destroy);
        label(ctx, model, cloud);
    } catch (const std::exception &failure) {
        std::cerr << failure.what() << '\n';
        return 1;
    }
}
