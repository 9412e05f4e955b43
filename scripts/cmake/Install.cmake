# The installed tree finds its own libraries from wherever it lies, and others where they were found.
set(libraries halay halay_base halay_collectives halay_core halay_models)
set(modules "")
foreach(module halay_cuda halay_nccl)
  if(TARGET ${module})
    list(APPEND modules ${module})
  endif()
endforeach()

file(RELATIVE_PATH bin_to_lib "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}")
set_target_properties(${libraries} ${modules} PROPERTIES INSTALL_RPATH "$ORIGIN")
set_target_properties(halay_program PROPERTIES INSTALL_RPATH "$ORIGIN/${bin_to_lib}")
set_target_properties(${libraries} ${modules} halay_program PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)

install(TARGETS ${libraries} halay_program COMPONENT runtime)
if(modules)
  install(TARGETS ${modules} DESTINATION "${CMAKE_INSTALL_LIBDIR}" COMPONENT runtime)
endif()
