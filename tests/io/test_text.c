/* XYZ, CSV, PTS and TXT, as people save them. */
#include "io/clouds.h"

#include <math.h>
#include <string.h>

static voxen_cloud *read_text(const char *path, const char *text)
{
    test_case("%s", text);
    return read_cloud(test_write_file(path, (test_bytes){(char *)text, strlen(text)}));
}

static void expect_two_points(const voxen_cloud *cloud)
{
    static const double want[] = {770527.98, 2, 3, -0.5, 0, 4};
    REQUIRE(voxen_cloud_points(cloud) == 2, "%d points", (int)voxen_cloud_points(cloud));
    for (int i = 0; i < COUNT_OF(want); i++)
        EXPECT(voxen_cloud_positions(cloud)[i] == want[i], "value %d is wrong", i);
}

HOST_TEST(text_spellings_give_the_same_points)
{
    static const char *const texts[] = {
        "x,y,z,label\n770527.98,2,3,7\n-0.5,0,4,200\n",
        "\xEF\xBB\xBFX;Y;Z;Class\r\n770527,98;2;3;7\r\n\r\n;;;\r\n-0,5;0;4,0;200",
        ("Survey of 12 05 "
         "2024\n\n//X\tY\tZ\tClassification\t\n770527.98\t2\t3\t7\t\n-.5\t0\t4\t200\t\n"),
        "# x,y,z,label\r 770527.98   2\t3 7\r# a remark\r-5e-1 0 +4 200.00\r",
        "\"X (m)\",\"Y (m)\",\"Z (m)\",\"Label\"\n\"770527,98\",2,3,7\n\"-0,5\",0,4,200\n",
        "X [m] Y [m] Z [m] label\n770527,98 2 3 7\n-0,5 0 4 200\n",
        ("Name, Northing, Easting, Elevation, Label\n\"a, b\", 2, 770527.98, 3, 7\nc, 0, -0.5, 4, "
         "200\n"),
        ",x,y,z,label\n0,770527.98,2,3,7\n,x,y,z,label\n1,-0.5,0,4,200\n",
        "sep=|\nx|y|z|label\nm|m|m|\n770527.98|2|3|7\n-0.5|0|4|200\n\x1A",
        "x,y,z,day,what,label\n770527.98,2,3,2024-03-01,101,7\n-0.5,0,4,3 May,12in OAK,200\n",
        "a,b,c,d,e,x,y,z,label\nu,v,w,1;2;3,\"1,5\",770527.98,2,3,7\nu,v,w,,2,-0.5,0,4,200\n",
        "note,x,y,z,label\n\"two\nlines\",770527.98,2,3,7\n\"a\r\n\n#b\",-0.5,0,4,200\n",
        "x,y,z,label,note\n770527.98,2,3,7,\"\n-0.5,0,4,200,\"\n",
        "\"X\" \"Y\" \"Z\" \"Class\"\n\"1\" 770527.98 2 3 7\n\"2\" -0.5 0 4 200\n",
        "OID_,POINT_X,POINT_Y,POINT_Z,Class_Code\n0,770527.98,2,3,7\n1,-0.5,0,4,200\n",
        "N;E;H;class;version\n2;770527,98;3;7;1.2\n0;-0,5;4;200;1.3\n",
    };
    test_enter_folder();
    for (int i = 0; i < COUNT_OF(texts); i++) {
        const voxen_cloud *cloud = read_text("a.csv", texts[i]);
        expect_two_points(cloud);
        EXPECT_INT(value_at(cloud, NULL, 1), 200);
        EXPECT_TEXT(write_cloud(cloud, "b.csv").data, texts[i]);
    }
    expect_two_points(read_cloud(test_write_file("a.csv", TEST_LITERAL("\xFF\xFE"
                                                                       "7\0"
                                                                       "7\0"
                                                                       "0\0"
                                                                       "5\0"
                                                                       "2\0"
                                                                       "7\0.\0"
                                                                       "9\0"
                                                                       "8\0 \0"
                                                                       "2\0 \0"
                                                                       "3\0\n\0-\0.\0"
                                                                       "5\0 \0"
                                                                       "0\0 \0"
                                                                       "4\0"))));
}

HOST_TEST(text_keeps_rows_with_missing_values)
{
    test_enter_folder();
    const voxen_cloud *cloud =
        read_text("a.csv", "x,y,z\n,2,3\n#DIV/0!,2,3\n#1,2,3\nNA,2,3\n1,2,3\n");
    REQUIRE(voxen_cloud_points(cloud) == 4, "%d points", (int)voxen_cloud_points(cloud));
    for (int i = 0; i < 12; i++)
        EXPECT(i % 3 == 0 && i < 9 ? isnan(voxen_cloud_positions(cloud)[i])
                                   : voxen_cloud_positions(cloud)[i] == i % 3 + 1,
               "value %d is wrong", i);
}

HOST_TEST(text_without_a_header_gets_the_usual_names)
{
    test_enter_folder();
    EXPECT_TEXT(columns_of(read_text("a.xyz", "1 2 3 4\n")), "x,y,z,column3");
    EXPECT_TEXT(columns_of(read_text("a.xyz", "1 2 3 255 0 9\n")), "x,y,z,red,green,blue");
    EXPECT_TEXT(columns_of(read_text("a.xyz", "1 2 3 0.6 0.8 0\n")),
                "x,y,z,column3,column4,column5");
    const voxen_cloud *scans =
        read_text("a.pts", "1\n770527.98 2 3 -9 1 2 3\n1\n-0.5 0 4 -8 1 2 3\n");
    expect_two_points(scans);
    EXPECT_TEXT(columns_of(scans), "x,y,z,intensity,red,green,blue");

    voxen_cloud_options options = {sizeof options, .columns = "label, y,x,z"};
    voxen_cloud *cloud;
    voxen_error error;
    test_write_file("a.txt", TEST_LITERAL("a b c d\n7 2 770527.98 3\n200 0 -0.5 4\n"));
    REQUIRE_IO(error, voxen_cloud_read(&cloud, "a.txt", &options, &error));
    expect_two_points(own_cloud(cloud));
    options.columns = "x,y,z";
    EXPECT_IO(error, voxen_cloud_read(&cloud, "a.txt", &options, &error), VOXEN_ERR_ARGUMENT,
              "has 4 columns");
}

HOST_TEST(text_that_is_ambiguous_or_damaged_is_named)
{
    static const char *const cases[][2] = {
        {"lon,lat,alt\n1,2,3\n", "line 1, 'lon,lat,alt', names no x"},
        {"x,y,z\n1,5,2,5,3,5\n", "commas cannot both"},
        {"1.5;2;3\n1,234;2;3\n", "line 2 one with a comma"},
        {"x;y;z\n1;2;3\n1.234,5;2;3\n", "line 3: '1.234,5' is not a number"},
        {"1 2 3\n1 2\n1 2 3\n", "line 2 has 2 values"},
        {"1 2 3\n1 2", "truncated"},
        {"1 2 oops\n1 2 3\n", "line 1: 'oops'"},
        {"x y z X\n1 2 3 4\n", "two columns could be x"},
        {"Read me\nplease\n", "no line has three numbers"},
        {"1 5 5 5\n2 5 5 5\n3 5 5 5\n4 5 5 5\n5 5 5 5\n6 5 5 5\n7 5 5 5\n8 5 5 5\n",
         "counts the rows"},
        {"11,6277549.4,770600.5,21.0\n14,6277548.3,770614.5,24.4\n", "--columns"},
        {"P1,6277549.4,770600.5,21.0\nP2,6277548.3,770614.5,24.4\n", "--columns"},
        {"id,x,y,z\nA,\"770,600.5\",\"6,277,549.4\",21.0\n", "thousands separators"},
        {"id,x,y,z\n#12,1,2,3\nA,1,2,3\n", "could be a point or a comment"},
        {"x y z\n1 1.5 2.5 3.5\n", "--columns"},
        {"id,x,y,z\na,1,2,3\nb,1,2,3\nc,1,2,3\nd,1,2,4\nTotal,4,8,13\n", "totals"},
        {"ncols 3\nnrows 1\n1 2 3\n", "raster"},
    };
    test_enter_folder();
    for (int i = 0; i < COUNT_OF(cases); i++)
        expect_refused("a.txt", (test_bytes){(char *)cases[i][0], strlen(cases[i][0])},
                       cases[i][1]);
    expect_refused("a.pts", TEST_LITERAL("99999999999\n1 2 3\n"), "promises 99999999999");

    const voxen_field *field;
    voxen_error error;
    const voxen_cloud *cloud = read_text("a.csv", "x,y,z,label,Classification\n1,2,3,4,5\n");
    EXPECT_IO(error, voxen_cloud_find_field(cloud, &field, NULL, &error), VOXEN_ERR_ARGUMENT,
              "both 'label' and 'Classification'");
    EXPECT_INT(value_at(cloud, "classification", 0), 5);
}

HOST_TEST(text_names_a_bad_value_when_its_column_is_needed)
{
    test_enter_folder();
    const voxen_field *field;
    voxen_error error;
    const voxen_cloud *cloud =
        read_text("a.csv", "x,y,z,intensity,class\n1.5,2,3,\"1,234\",2\n1,2,3,5,2x\n");
    EXPECT_IO(error, voxen_cloud_find_field(cloud, &field, NULL, &error), VOXEN_ERR_FORMAT,
              "line 3: '2x'");
    EXPECT_IO(error, voxen_cloud_find_field(cloud, &field, "intensity", &error), VOXEN_ERR_FORMAT,
              "thousands");
}

HOST_TEST(text_declares_units_in_or_below_its_header)
{
    static const char *const texts[] = {"id,X (m),Y (m),Z [ft]\n1,1,2,3\n",
                                        "x;y;z\nm;m;(feet)\n1;2;3\n",
                                        "E ( m ),N ( m ),H (Intl. ft)\n1,2,3\n"};
    test_enter_folder();
    for (int i = 0; i < COUNT_OF(texts); i++) {
        const voxen_cloud_source *source = voxen_cloud_get_source(read_text("a.csv", texts[i]));
        EXPECT(source->horizontal_unit == 1 && source->vertical_unit == 0.3048, "wrong units");
    }
    EXPECT(voxen_cloud_get_source(read_text("a.csv", "x (deg),y (deg),z\n1,2,3\n"))->is_unprojected,
           "the degrees are overlooked");
}

HOST_TEST(text_is_written_back_in_its_own_dialect)
{
    static const char *const cases[][2] = {
        {"Title\r\nx;y;z;class;note\r\n1;2;3;2,00;a b\r\n\r\n1,50;;3;6,00;\r\n",
         "Title\r\nx;y;z;class;note;p\r\n1;2;3;9;a b;0,25\r\n\r\n1,50;;3;6,00;;1\r\n"},
        {"x,y,z,class,\n1,2,3,2,\n\"1,5\",NA,3,6,",
         "x,y,z,class,p,\n1,2,3,\"9\",\"0,25\",\n\"1,5\",NA,3,6,\"1\","},
        {"1 2 3 2\n1.50 nan 3 6\n", "1 2 3 9 0.25\n1.50 nan 3 6 1\n"},
    };
    test_enter_folder();
    for (int i = 0; i < COUNT_OF(cases); i++) {
        voxen_cloud *cloud = read_text("a.csv", cases[i][0]);
        EXPECT(isnan(voxen_cloud_positions(cloud)[4]), "a missing value is not NaN");
        voxen_field_set(voxen_cloud_field(cloud, 0), 0, 9);
        add_values(cloud, "p", VOXEN_FIELD_F32, (double[]){0.25, 1});
        EXPECT_TEXT(write_cloud(cloud, "b.csv").data, cases[i][1]);
    }
}

HOST_TEST(text_may_spell_the_survey_foot_in_many_ways)
{
    static const char *const names[] = {"US survey ft", "U.S. Survey Feet", "sft", "ft_US", "usft"};
    test_enter_folder();
    for (int i = 0; i < COUNT_OF(names); i++) {
        const char *text = test_format("x (%s),y,z\n1,2,3\n", names[i]);
        EXPECT(voxen_cloud_get_source(read_text("a.csv", text))->horizontal_unit == 1200.0 / 3937,
               "%s", names[i]);
    }
}
