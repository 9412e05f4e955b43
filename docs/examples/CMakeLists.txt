foreach(example own_loop own_parts own_task use_model)
  halay_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE halay::halay)
  set_target_properties(${example} PROPERTIES
                        RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/examples")
endforeach()
