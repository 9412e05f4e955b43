# The installed tree can be moved, because it finds its own libraries by relative paths. It looks
# for other projects' libraries where the build found them.
set(libraries halay halay_base halay_collectives halay_core halay_models)
set(modules "")
foreach(module halay_cuda halay_nccl)
  if(TARGET ${module})
    list(APPEND modules ${module})
  endif()
endforeach()

set(formats "")
foreach(module halay_hdf5 halay_parquet)
  if(TARGET ${module})
    list(APPEND formats ${module})
  endif()
endforeach()

file(RELATIVE_PATH bin_to_lib "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}")
set_target_properties(${libraries} ${modules} ${formats} PROPERTIES INSTALL_RPATH "$ORIGIN")
set_target_properties(halay_program PROPERTIES INSTALL_RPATH "$ORIGIN/${bin_to_lib}")
set_target_properties(${libraries} ${modules} ${formats} halay_program PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)

install(TARGETS halay_program COMPONENT runtime)
install(FILES launcher/python/as-horovod/horovod/__init__.py
        DESTINATION "${CMAKE_INSTALL_DATADIR}/halay/as-horovod/horovod" COMPONENT runtime)
install(TARGETS ${libraries} EXPORT halay
        LIBRARY COMPONENT runtime NAMELINK_COMPONENT development
        INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
if(modules)
  install(TARGETS ${modules} DESTINATION "${CMAKE_INSTALL_LIBDIR}" COMPONENT gpu)
endif()
if(formats)
  install(TARGETS ${formats} DESTINATION "${CMAKE_INSTALL_LIBDIR}" COMPONENT runtime)
endif()
if(TARGET halay_parquet AND libParquet_LIBRARY MATCHES "/[.]arrow/lib/")
  # No package of the system has this Arrow, so it is installed beside the module.
  install(DIRECTORY .arrow/lib/ DESTINATION "${CMAKE_INSTALL_LIBDIR}/halay-arrow" COMPONENT runtime)
  set_property(TARGET halay_parquet APPEND PROPERTY INSTALL_RPATH "$ORIGIN/halay-arrow")
endif()

install(DIRECTORY collectives/include/ core/include/ launcher/include/ models/include/
        TYPE INCLUDE COMPONENT development)
set(package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/halay")
# No public header needs another package, so the exported targets are the whole package file.
install(EXPORT halay NAMESPACE halay:: FILE halayConfig.cmake
        DESTINATION "${package_dir}" COMPONENT development)
include(CMakePackageConfigHelpers)
write_basic_package_version_file(halayConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES "${PROJECT_BINARY_DIR}/halayConfigVersion.cmake"
        DESTINATION "${package_dir}" COMPONENT development)

install(FILES scripts/completion.bash RENAME halay
        DESTINATION "${CMAKE_INSTALL_DATADIR}/bash-completion/completions" COMPONENT extras)
install(FILES scripts/completion.zsh RENAME _halay
        DESTINATION "${CMAKE_INSTALL_DATADIR}/zsh/site-functions" COMPONENT extras)
install(DIRECTORY scripts/slurm DESTINATION "${CMAKE_INSTALL_DATADIR}/halay" COMPONENT extras)
# This code writes the bin folder into the batch scripts. It runs at install time, because the
# prefix is not known earlier.
string(CONFIGURE [[
  get_filename_component(prefix "${CMAKE_INSTALL_PREFIX}" ABSOLUTE)
  get_filename_component(bin "@CMAKE_INSTALL_BINDIR@" ABSOLUTE BASE_DIR "${prefix}")
  get_filename_component(data "@CMAKE_INSTALL_DATADIR@" ABSOLUTE BASE_DIR "${prefix}")
  file(GLOB scripts "$ENV{DESTDIR}${data}/halay/slurm/*.sbatch")
  foreach(script ${scripts})
    file(READ "${script}" text)
    string(REGEX REPLACE "export PATH=[^\n]*" "export PATH=$PATH:'${bin}'" text "${text}")
    file(WRITE "${script}" "${text}")
  endforeach()
]] name_bin_in_scripts @ONLY)
install(CODE "${name_bin_in_scripts}" COMPONENT extras)
install(FILES LICENSE TYPE DOC COMPONENT extras)
