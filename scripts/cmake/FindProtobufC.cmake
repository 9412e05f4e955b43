# Defines ProtobufC::ProtobufC and halay_add_proto. halay uses protobuf-c because Google's C++
# runtime has no stable ABI, and can clash with another version of itself in a user's program.
include(ImportLibrary)
halay_import_library(ProtobufC HEADER protobuf-c/protobuf-c.h LIBRARY protobuf-c)
find_program(ProtobufC_PROTOC protoc REQUIRED)
find_program(ProtobufC_PLUGIN protoc-gen-c REQUIRED)

# Compiles the schema `proto` into `target`, whose sources can then include <NAME.pb-c.h>. The code
# is generated while configuring, so that clang-tidy finds the header before any build.
function(halay_add_proto target proto)
  get_filename_component(schema "${proto}" ABSOLUTE)
  get_filename_component(schema_dir "${schema}" DIRECTORY)
  get_filename_component(name "${schema}" NAME_WE)
  set(output_dir "${CMAKE_CURRENT_BINARY_DIR}/generated")
  set(source "${output_dir}/${name}.pb-c.c")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${schema}")
  if("${schema}" IS_NEWER_THAN "${source}")
    file(MAKE_DIRECTORY "${output_dir}")
    execute_process(COMMAND "${ProtobufC_PROTOC}" "--plugin=${ProtobufC_PLUGIN}"
                            "--c_out=${output_dir}" "${name}.proto"
                    WORKING_DIRECTORY "${schema_dir}" COMMAND_ERROR_IS_FATAL ANY)
  endif()
  # The generated C is also valid C++, so the build needs no C compiler.
  set_source_files_properties("${source}" PROPERTIES LANGUAGE CXX COMPILE_OPTIONS -w)
  target_sources(${target} PRIVATE "${source}")
  target_include_directories(${target} SYSTEM PRIVATE "${output_dir}")
endfunction()
