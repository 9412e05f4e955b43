include(FindPackageHandleStandardArgs)

# Defines the target <name>::<name> from one header and the first LIBRARY that is found. Each find
# module calls it.
macro(halay_import_library name)
  cmake_parse_arguments(_import "" "HEADER" "LIBRARY;HINTS" ${ARGN})
  find_path(${name}_INCLUDE_DIR ${_import_HEADER} HINTS ${_import_HINTS})
  find_library(${name}_LIBRARY NAMES ${_import_LIBRARY} HINTS ${_import_HINTS})
  find_package_handle_standard_args(${name} REQUIRED_VARS ${name}_LIBRARY ${name}_INCLUDE_DIR)
  if(${name}_FOUND AND NOT TARGET ${name}::${name})
    add_library(${name}::${name} UNKNOWN IMPORTED)
    set_target_properties(${name}::${name} PROPERTIES
      IMPORTED_LOCATION "${${name}_LIBRARY}"
      INTERFACE_INCLUDE_DIRECTORIES "${${name}_INCLUDE_DIR}")
  endif()
endmacro()

# Sets <name>_VERSION from the numbers that a header defines as the macros matching <pattern>.
function(halay_header_version name header pattern)
  if(EXISTS "${header}")
    file(STRINGS "${header}" parts REGEX "^#define ${pattern} +[0-9]+$")
    list(TRANSFORM parts REPLACE "^.* " "")
    list(JOIN parts "." version)
    set(${name}_VERSION "${version}" PARENT_SCOPE)
  endif()
endfunction()
