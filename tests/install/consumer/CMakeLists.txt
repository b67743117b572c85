cmake_minimum_required(VERSION 3.18)
project(consumer CXX)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

find_package(ckpt 0.1 REQUIRED)
add_executable(core core.cpp)
target_link_libraries(core PRIVATE ckpt::ckpt)

find_package(ckpt 0.1 REQUIRED COMPONENTS torch)
add_executable(adapter adapter.cpp)
target_link_libraries(adapter PRIVATE ckpt::torch)
