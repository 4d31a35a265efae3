#include "io/surveys.h"

void write_rule_model(const char *path, bool has_data)
{
    static const int32_t codes[] = {RULE_GROUND, RULE_HIGH, RULE_BRIGHT};
    static const voxen_class classes[] = {
        {"ground", 0, 1, codes}, {"high\x1B[2J", 0, 1, codes + 1}, {"bright", 0, 1, codes + 2}};
    static const voxen_feature features[] = {
        {VOXEN_FEATURE_HEIGHT, .scale = 1, .cell_size = 8},
        {VOXEN_FEATURE_FIELD, "intensity", .offset = 1000, .scale = 0.003}};
    static const voxen_range ranges[] = {{0, 0}, {510, 1490}};
    voxen_model_info info = {sizeof info, 0.25, 2, features, 3, .classes = classes};
    if (has_data)
        info.unit = 1, info.density = (voxen_range){20, 20}, info.ranges = ranges;

    float kernel[] = {0, 1, 0, 0, 0, 100}, bias[] = {0, -logf(1 + 1.5F / 0.25F), -300};
    const voxen_matrix values[] = {voxen_host_matrix(kernel, 2, 3, VOXEN_F32),
                                   voxen_host_matrix(bias, 1, 3, VOXEN_F32)};
    voxen_context *ctx = test_context(VOXEN_BACKEND_CPU);
    voxen_net *net;
    REQUIRE_OK(ctx, voxen_net_create(ctx, &net, 3));
    const voxen_window point = voxen_window_cube(1, 1);
    const voxen_value scores =
        voxen_net_conv(net, "head", voxen_net_input(net, "in", 2), 3, &point, true);
    REQUIRE_OK(ctx, voxen_net_finish(ctx, net, &scores, 1));
    REQUIRE_OK(ctx, voxen_net_bind(ctx, net, "head.kernel", &values[0], NULL));
    REQUIRE_OK(ctx, voxen_net_bind(ctx, net, "head.bias", &values[1], NULL));
    voxen_error error;
    REQUIRE_IO(error, voxen_model_write(ctx, path, net, &info, NULL, &error));
    voxen_net_destroy(net);
}

town_point *enter_town(void)
{
    test_enter_folder();
    write_rule_model("m", true);
    town_point *town = las_town(TOWN_POINTS, 1);
    write_survey("town.las", town, TOWN_POINTS, 1, 1);
    return town;
}

void write_survey(const char *path, const town_point *points, int64_t count, double horizontal,
                  double vertical)
{
    char *system = test_format(
        "COMPD_CS[\"c\",PROJCS[\"p\",UNIT[\"u\",%.15g]],VERT_CS[\"v\",UNIT[\"u\",%.15g]]]",
        horizontal, vertical);
    las_write(path,
              (las_spec){4, 6, count, .record_number = 2112, .system = {system, strlen(system)}},
              points);
}

int64_t count_changed_labels(const char *path, const char *other, int64_t count)
{
    const voxen_field *a = field_of(read_cloud(path), NULL), *b = field_of(read_cloud(other), NULL);
    int64_t changed = 0;
    for (int64_t i = 0; i < count; i++)
        changed += voxen_field_get(a, i) != voxen_field_get(b, i);
    return changed;
}

void make_folder(const char *path)
{
    REQUIRE(mkdir(path, S_IRWXU) == 0, "cannot make %s", path);
}

bool exists(const char *path)
{
    return access(path, F_OK) == 0;
}

void expect_no_warning(test_outcome outcome)
{
    EXPECT(!strstr(outcome.err, "Warning"), "%s", outcome.err);
}
