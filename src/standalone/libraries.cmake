# The static HDF5 and hwloc of the standalone build, as the same imported targets as the shared ones.
# CMAKE_PREFIX_PATH must name a prefix that has them, and not the headers of a newer glibc.
set(multiarch ${CMAKE_SYSTEM_PROCESSOR}-linux-gnu)

# Defines the imported `target` from static libraries. Each argument in ARGN gives one library's
# name, or alternative names separated by `|`.
function(import_static_libraries target)
  add_library(${target} INTERFACE IMPORTED)
  foreach(names IN LISTS ARGN)
    string(REPLACE "|" ";" names ${names})
    list(TRANSFORM names REPLACE ".+" "lib\\0.a")
    unset(library)
    find_library(library NAMES ${names} PATH_SUFFIXES ${multiarch} NO_CACHE REQUIRED)
    target_link_libraries(${target} INTERFACE ${library})
  endforeach()
  target_link_libraries(${target} INTERFACE ${CMAKE_DL_LIBS} Threads::Threads m)
endfunction()

import_static_libraries(HDF5::HDF5 "hdf5_serial|hdf5" sz aec z)
find_path(HDF5_INCLUDE_DIR hdf5.h PATH_SUFFIXES hdf5/serial REQUIRED)
target_include_directories(HDF5::HDF5 INTERFACE ${HDF5_INCLUDE_DIR})

import_static_libraries(hwloc::hwloc hwloc)
find_path(HWLOC_INCLUDE_DIR hwloc.h REQUIRED)
find_path(HWLOC_CONFIG_INCLUDE_DIR hwloc/autogen/config.h PATH_SUFFIXES ${multiarch} REQUIRED)
target_include_directories(hwloc::hwloc INTERFACE ${HWLOC_INCLUDE_DIR} ${HWLOC_CONFIG_INCLUDE_DIR})

# The licences of the linked libraries require their notices in a binary distribution.
file(GLOB notices ${HWLOC_INCLUDE_DIR}/../share/doc/*/copyright)
foreach(notice IN LISTS notices)
  cmake_path(GET notice PARENT_PATH package)
  cmake_path(GET package FILENAME package)
  install(FILES ${notice} DESTINATION ${CMAKE_INSTALL_DOCDIR}/licenses RENAME ${package})
endforeach()

add_link_options(-static-libgcc -static-libstdc++)
set(CMAKE_SKIP_RPATH ON)
set(CPACK_STRIP_FILES ON)
set(CPACK_SYSTEM_NAME standalone-${CMAKE_SYSTEM_PROCESSOR})
