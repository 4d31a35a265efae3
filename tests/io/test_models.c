/* Model files. */
#include "harness/cloud.h"
#include "harness/compare.h"
#include "io/clouds.h"
#include "net/support.h"

static void destroy_model(void *model)
{
    voxen_model_destroy(model);
}

static voxen_model *read_model(voxen_context *ctx, const char *path)
{
    voxen_model *model;
    voxen_error error;
    REQUIRE_IO(error, voxen_model_read(ctx, &model, path, &error));
    test_defer(destroy_model, model);
    keep_as_seed(path, ".safetensors");
    return model;
}

BACKEND_TEST(model_round_trip)
{
    test_enter_folder();
    test_random random = {1};
    const test_values cloud = test_cloud(&random, 200, 3, 2, 0.3);
    for (int i = 0; i < 2; i++) {
        const voxen_dtype dtype = i ? VOXEN_F64 : VOXEN_F32;
        voxen_net *net = net_randomize(ctx, net_build(ctx, small_unet, NULL), dtype);
        voxen_error error;
        REQUIRE_IO(error, voxen_model_write(ctx, "a", net, NULL, NULL, &error));
        voxen_net *loaded = voxen_model_get_net(read_model(ctx, "a"));
        REQUIRE_IO(error, voxen_model_write(ctx, "b", loaded, NULL, NULL, &error));
        EXPECT(test_same_bytes(test_read_file("a"), test_read_file("b")), "the copy differs");
        net_expect_results(net_pass(ctx, loaded, cloud, dtype, VOXEN_RUN_TRAINING),
                           net_pass(ctx, net, cloud, dtype, VOXEN_RUN_TRAINING), 0);
    }
}

/* Written from docs/model-format.md, not by the library. Every later release must open it: never
 * change this text. The network is scores = (z - 1) * 2 * [1, -1] + [0, 0.5], per voxel. */
static const char version_1_header[] =
    "{'__metadata__':{'voxen.format':'%s',"
    "'voxen.graph':'{`dims`:3,`nodes`:[{`op`:`input`,`name`:`x`,`inputs`:[],`attributes`:"
    "{`channels`:[1]}},{`op`:`%s`,`name`:`head`,`inputs`:[0],`attributes`:{`out_channels`:[2],"
    "`bias`:[1],`size`:[1,1,1]}}],`outputs`:[1]}',"
    "'voxen.preprocessing':'{`voxel_size`:0.5,`features`:[{`source`:`z`,`offset`:1,`scale`:2}]}',"
    "'voxen.classes':'{`classes`:[{`name`:`high`,`color`:`#ff8000`,`codes`:[7,8]},"
    "{`name`:`low`,`color`:`#000000`,`codes`:[3]}],`ignored_codes`:[0]}',"
    "'voxen.optimizer':'{`steps`:5,`skipped_steps`:1,`stable_steps`:2,`loss_scale`:8}',"
    "'voxen.training':'by hand'},"
    "'head.kernel':{'dtype':'F32','shape':[1,2],'data_offsets':[0,8]},"
    "'head.bias':{'dtype':'F32','shape':[1,2],'data_offsets':[8,16]},"
    "'voxen.moments':{'dtype':'F32','shape':[2,4],'data_offsets':[16,48]}}";
static const float version_1_tensors[] = {1, -1, 0, 0.5F, 1, 2, 3, 4, 5, 6, 7, 8};

static const char *write_version_1(const char *version, const char *operator_name)
{
    const char *text = test_format(version_1_header, version, operator_name);
    char *file = test_alloc((int64_t)(8 + 2 * strlen(text) + sizeof version_1_tensors), 1);
    char *end = file + 8;
    for (; *text; text++) {
        if (*text == '`')
            *end++ = '\\';
        *end++ = (char)(*text == '`' || *text == '\'' ? '"' : *text);
    }
    memcpy(file, &(uint64_t){(uint64_t)(end - file - 8)}, 8);
    memcpy(end, version_1_tensors, sizeof version_1_tensors);
    return test_write_file("model",
                           (test_bytes){file, (size_t)(end - file) + sizeof version_1_tensors});
}

BACKEND_TEST(model_of_format_1_opens_whole)
{
    test_enter_folder();
    voxen_model *model = read_model(ctx, write_version_1("1", "conv"));
    const voxen_model_info *info = voxen_model_get_info(model);
    EXPECT_TEXT(info->classes[0].name, "high");
    EXPECT_INT(info->classes[0].color, 0xFF8000);
    EXPECT_INT(info->classes[0].codes[1], 8);
    EXPECT_INT(info->ignored_count, 1);
    EXPECT_TEXT(info->training, "by hand");

    /* The classes meet at z = 1.125. The last two points share a voxel, whose mean is above it. */
    const double positions[] = {0, 0, 1.2, 5, 0, 1.1, 9, 9, 1.05, 9.1, 9.1, 1.4};
    int32_t classes[4];
    voxen_cloud *cloud;
    voxen_error error;
    REQUIRE_IO(error, voxen_cloud_create(&cloud, COUNT_OF(classes), &error));
    memcpy(voxen_cloud_positions(cloud), positions, sizeof positions);
    REQUIRE_IO(error, voxen_cloud_segment(ctx, cloud, classes, voxen_model_get_net(model), info,
                                          NULL, &error));
    voxen_cloud_destroy(cloud);
    EXPECT(memcmp(classes, (int32_t[]){0, 1, 0, 0}, sizeof classes) == 0, "wrong classes");

    voxen_optimizer *optimizer;
    REQUIRE_OK(ctx, voxen_optimizer_create(ctx, &optimizer, voxen_model_get_net(model), NULL));
    REQUIRE_IO(error, voxen_model_resume(ctx, model, optimizer, &error));
    const voxen_optimizer_state *state = voxen_optimizer_get_state(optimizer);
    EXPECT_INT(state->steps, 5);
    EXPECT_INT(state->loss_scale, 8);
    EXPECT_EQUAL("moments", test_download(ctx, &state->moments), VALUES(4, 1, 2, 3, 4, 5, 6, 7, 8));
    voxen_optimizer_destroy(optimizer);
}

CPU_TEST(model_is_of_version_2_only_if_it_describes_its_data)
{
    test_enter_folder();
    voxen_model *old = read_model(ctx, write_version_1("1", "conv"));
    const voxen_net *net = voxen_model_get_net(old);
    voxen_error error;
    const size_t released_size = offsetof(voxen_model_info, unit);
    const void *released_copy =
        memcpy(test_alloc(1, released_size), voxen_model_get_info(old), released_size);
    REQUIRE_IO(error, voxen_model_write(ctx, "a", net, released_copy, NULL, &error));
    EXPECT(strstr(test_read_file("a").data + 8, "\"voxen.format\":\"1\""), "it is not version 1");

    voxen_model_info info = *voxen_model_get_info(old);
    info.struct_size = sizeof info;
    info.unit = 0.3048;
    info.density = (voxen_range){2, 3};
    info.ranges = &(voxen_range){-1, 7};
    REQUIRE_IO(error, voxen_model_write(ctx, "b", net, &info, NULL, &error));
    char *header = test_read_file("b").data + 8;
    EXPECT(strstr(header, "\"voxen.format\":\"2\""), "it is not version 2");
    const voxen_model_info *got = voxen_model_get_info(read_model(ctx, "b"));
    EXPECT(got->unit == 0.3048 && got->density.high == 3 && got->ranges[0].low == -1,
           "data is lost");

    const test_bytes changed = test_read_file("b");
    strstr(changed.data + 8, "0.304")[2] = '4';
    EXPECT_IO(error, voxen_model_read(ctx, &old, test_write_file("c", changed), &error),
              VOXEN_ERR_FORMAT, "checksum");
}

CPU_TEST(model_is_read_from_memory)
{
    test_enter_folder();
    const test_bytes file = test_read_file(write_version_1("1", "conv"));
    voxen_model *model;
    voxen_error error;
    EXPECT_IO(error, voxen_model_read_memory(ctx, &model, file.data, file.size - 1, &error),
              VOXEN_ERR_FORMAT, "truncated");
    REQUIRE_IO(error, voxen_model_read_memory(ctx, &model, file.data, file.size, &error));
    memset(file.data, 0, file.size);
    const voxen_net *nets[] = {voxen_model_get_net(model),
                               voxen_model_get_net(read_model(ctx, write_version_1("1", "conv")))};
    EXPECT_EQUAL("the weights", test_download(ctx, &voxen_net_parameter(nets[0], 0)->value),
                 test_download(ctx, &voxen_net_parameter(nets[1], 0)->value));
    voxen_model_destroy(model);
}

CPU_TEST(model_from_a_newer_release_says_so)
{
    test_enter_folder();
    voxen_model *model;
    voxen_error error;
    EXPECT_IO(error, voxen_model_read(ctx, &model, write_version_1("999", "conv"), &error),
              VOXEN_ERR_UNSUPPORTED, "version 999");
    EXPECT_IO(error, voxen_model_read(ctx, &model, write_version_1("1", "warp"), &error),
              VOXEN_ERR_UNSUPPORTED, "warp");
    EXPECT_IO(error, voxen_model_read(ctx, &model, "absent", &error), VOXEN_ERR_IO, "absent");
}

/* A changed byte is refused, or changes nothing that the network computes. */
CPU_TEST(model_damage_never_passes)
{
    test_enter_folder();
    voxen_error error;
    voxen_net *net = voxen_model_get_net(read_model(ctx, write_version_1("1", "conv")));
    REQUIRE_IO(error, voxen_model_write(ctx, "whole", net, NULL, NULL, &error));
    const test_bytes whole = test_read_file("whole");
    for (size_t i = 0; i < whole.size; i++) {
        test_case("byte %zu", i);
        voxen_model *model;
        test_write_file("cut", (test_bytes){whole.data, i});
        EXPECT_IO(error, voxen_model_read(ctx, &model, "cut", &error), VOXEN_ERR_FORMAT, "cut");
        whole.data[i] ^= 1;
        test_write_file("changed", whole);
        whole.data[i] ^= 1;
        if (voxen_model_read(ctx, &model, "changed", &error) == VOXEN_OK)
            EXPECT_EQUAL("parameters", net_parameters(ctx, voxen_model_get_net(model)),
                         net_parameters(ctx, net));
        voxen_model_destroy(model);
    }
}
