halay_executable(own_loop own_loop.cpp)
target_link_libraries(own_loop PRIVATE halay::halay)
set_target_properties(own_loop PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/examples")
