cmake_minimum_required(VERSION 3.22)
project(train LANGUAGES C CXX)

find_package(Torch REQUIRED)
find_package(halay REQUIRED)

add_executable(train train.cpp)
target_link_libraries(train PRIVATE halay::collectives ${TORCH_LIBRARIES})
