# cmake -B build && cmake --build build
cmake_minimum_required(VERSION 3.16)
project(label C CXX)

find_package(Voxen 0.1 REQUIRED COMPONENTS io)

add_executable(label-c label.c)
target_link_libraries(label-c PRIVATE Voxen::io)

add_executable(label-cpp label.cpp)
target_compile_features(label-cpp PRIVATE cxx_std_14)
target_link_libraries(label-cpp PRIVATE Voxen::io)

add_executable(sensor sensor.c)
target_link_libraries(sensor PRIVATE Voxen::io)
