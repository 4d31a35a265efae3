# cmake -B build && cmake --build build
cmake_minimum_required(VERSION 3.16)
project(label C CXX)

find_package(PkgConfig REQUIRED)
pkg_check_modules(voxen REQUIRED IMPORTED_TARGET voxen-io)

add_executable(label-c label.c)
target_link_libraries(label-c PRIVATE PkgConfig::voxen)

add_executable(label-cpp label.cpp)
target_compile_features(label-cpp PRIVATE cxx_std_14)
target_link_libraries(label-cpp PRIVATE PkgConfig::voxen)
