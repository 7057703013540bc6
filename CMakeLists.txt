# Builds and installs bwsurvey and bwsurvey-sim. docs/building.md lists the options.
cmake_minimum_required(VERSION 4.4)
project(bwsurvey VERSION 0.3.0 DESCRIPTION "Multi-node, multi-GPU bandwidth survey" LANGUAGES NONE)

option(BWSURVEY_CUDA "Build bwsurvey itself, not just the simulator" ON)
option(BWSURVEY_STANDALONE "Build without MPI, with HDF5 and hwloc linked statically" OFF)
option(BWSURVEY_TESTS "Build the tests and benchmarks" OFF)
option(BWSURVEY_SANITIZE "Build with the address and undefined-behaviour sanitizers" OFF)
option(BWSURVEY_WERROR "Treat compiler warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
include(src/compilers.cmake)
enable_c23()
set(CMAKE_C_STANDARD 23)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_COMPILE_WARNING_AS_ERROR ${BWSURVEY_WERROR})
# An installed copy keeps finding libraries that came from a module or a conda environment.
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)

include(GNUInstallDirs)
find_package(Threads REQUIRED)
if(BWSURVEY_STANDALONE)
  include(src/standalone/libraries.cmake)
else()
  find_package(MPI REQUIRED COMPONENTS C)
  find_package(HDF5 REQUIRED COMPONENTS C)
  find_path(HWLOC_INCLUDE_DIR hwloc.h REQUIRED)
  find_library(HWLOC_LIBRARY hwloc REQUIRED)
  add_library(hwloc::hwloc UNKNOWN IMPORTED)
  set_target_properties(hwloc::hwloc PROPERTIES
    IMPORTED_LOCATION ${HWLOC_LIBRARY} INTERFACE_INCLUDE_DIRECTORIES ${HWLOC_INCLUDE_DIR})
endif()

add_compile_definitions(_GNU_SOURCE BWSURVEY_VERSION="${PROJECT_VERSION}")
add_compile_options(
  "$<$<COMPILE_LANG_AND_ID:C,GNU>:-Wall;-Wextra;-Wshadow;-Wconversion;-Wstrict-prototypes;-Wvla>"
  "$<$<COMPILE_LANG_AND_ID:C,Clang>:-Wall>")
add_link_options(LINKER:--as-needed)
if(BWSURVEY_SANITIZE)
  add_compile_options(
    "$<$<COMPILE_LANGUAGE:C>:-fsanitize=address,undefined;-fno-sanitize-recover=all>")
  add_link_options(-fsanitize=address,undefined)
endif()

# The directories of src, lowest first. A layer may use only those before it; tests/lint.sh checks.
set(layers base model gpu measure file history verdict mpi placement run print recheck cli standalone)
set(base_libraries Threads::Threads m)
set(file_libraries HDF5::HDF5)
set(mpi_libraries $<TARGET_NAME_IF_EXISTS:MPI::MPI_C>)
set(placement_libraries hwloc::hwloc)

# Each layer is a static library, layer_NAME, and `core` links all of them. src/gpu is left
# out: it is compiled once for CUDA and once for the simulator, and each program links one of them.
list(REMOVE_ITEM layers gpu standalone)
set(lower_layer "")
foreach(layer IN LISTS layers)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/${layer}/*.c)
  if(BWSURVEY_STANDALONE)
    list(FILTER sources EXCLUDE REGEX "/src/mpi/mpi_transport\\.c$")
  endif()
  if(sources)
    add_library(layer_${layer} STATIC ${sources})
    target_include_directories(layer_${layer} PUBLIC src)
    target_link_libraries(layer_${layer} PUBLIC ${lower_layer} ${${layer}_libraries})
    set_target_properties(layer_${layer} PROPERTIES OPTIMIZE_DEPENDENCIES ON)
    set(lower_layer layer_${layer})
  endif()
endforeach()
add_library(core INTERFACE)
target_link_libraries(core INTERFACE ${lower_layer})

# Every configuration compiles src/standalone, so that it stays consistent with src/mpi.
file(GLOB standalone_sources CONFIGURE_DEPENDS src/standalone/*.c)
add_library(layer_standalone OBJECT ${standalone_sources})
target_include_directories(layer_standalone PRIVATE src)
if(BWSURVEY_STANDALONE)
  target_link_libraries(core INTERFACE layer_standalone $<TARGET_OBJECTS:layer_standalone>)
endif()

file(GLOB_RECURSE gpu_sources CONFIGURE_DEPENDS src/gpu/*.c)
if(BWSURVEY_CUDA)
  # Machine code for each major architecture of the toolkit, and PTX for later ones.
  if(NOT CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    set(CMAKE_CUDA_ARCHITECTURES all-major CACHE STRING "GPU architectures" FORCE)
  endif()
  enable_cuda()
  find_package(CUDAToolkit 12 REQUIRED)
  file(GLOB kernel_sources CONFIGURE_DEPENDS kernels/*.cu)
  add_library(gpu OBJECT ${gpu_sources} ${kernel_sources})
  target_compile_definitions(gpu PRIVATE BWSURVEY_SIMULATED=0)
  target_include_directories(gpu PUBLIC src kernels)
  target_compile_options(gpu PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:--threads=0>")
  # The static runtime loads the driver only when asked, so the program starts without one.
  target_link_libraries(gpu PUBLIC CUDA::cudart_static ${CMAKE_DL_LIBS})
  add_executable(bwsurvey src/main.c)
  target_link_libraries(bwsurvey PRIVATE gpu core)
  install(TARGETS bwsurvey)
  if(BWSURVEY_STANDALONE)
    # conda-forge's GCC adds its own library directory, whatever CMAKE_SKIP_RPATH says.
    install(CODE "file(RPATH_REMOVE
      FILE \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/${CMAKE_INSTALL_BINDIR}/bwsurvey\")")
  endif()

  if(TARGET CUDA::cupti)
    target_include_directories(gpu SYSTEM PRIVATE
      $<TARGET_PROPERTY:CUDA::cupti,INTERFACE_INCLUDE_DIRECTORIES>)
    target_compile_definitions(gpu PRIVATE
      BWSURVEY_CUPTI="libcupti.so.${CUDAToolkit_VERSION_MAJOR}")
    cmake_path(GET CUDA_cupti_LIBRARY PARENT_PATH cupti_directory)
    set_target_properties(bwsurvey PROPERTIES
      BUILD_RPATH ${cupti_directory} INSTALL_RPATH ${cupti_directory})
  endif()
endif()

# The simulator mocks CUDA, NVML, NCCL, CUPTI and the kernels. It replaces the files of src/gpu that
# access buffers with the CPU or read sysfs, and wraps the functions that query the machine.
file(GLOB sim_sources CONFIGURE_DEPENDS tests/sim/*.c)
set(simulated_gpu_sources ${gpu_sources})
list(FILTER simulated_gpu_sources EXCLUDE REGEX "/(host|numa|staging|system).c$")
# Each __wrap_NAME that tests/sim defines intercepts the calls of NAME.
set(wrap_options "")
foreach(source IN LISTS sim_sources)
  file(READ ${source} content)
  string(REGEX MATCHALL "__wrap_[A-Za-z0-9_]+" wrappers "${content}")
  list(APPEND wrap_options ${wrappers})
endforeach()
list(TRANSFORM wrap_options REPLACE "__wrap_" "LINKER:--wrap=")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${sim_sources})
add_library(simulator OBJECT ${sim_sources})
target_include_directories(simulator BEFORE PUBLIC tests/sim/include kernels)
target_compile_definitions(simulator PUBLIC BWSURVEY_SIMULATED=1 BWSURVEY_CUPTI="libcupti.so")
target_link_libraries(simulator PUBLIC core)
target_link_options(simulator INTERFACE ${wrap_options})
# An MPI or hwloc library that calls CUDA or NVML itself must not resolve to the mocks.
set_target_properties(simulator PROPERTIES C_VISIBILITY_PRESET hidden)
add_library(simulated_gpu OBJECT ${simulated_gpu_sources})
target_link_libraries(simulated_gpu PUBLIC simulator)
add_executable(bwsurvey-sim src/main.c)
target_link_libraries(bwsurvey-sim PRIVATE simulated_gpu simulator)

# The example cluster has several nodes, so it requires MPI.
if(NOT BWSURVEY_STANDALONE)
  install(TARGETS bwsurvey-sim)
  install(FILES tests/sim/example.txt DESTINATION ${CMAKE_INSTALL_DATADIR}/bwsurvey)
endif()
install(DIRECTORY jobs DESTINATION ${CMAKE_INSTALL_DATADIR}/bwsurvey USE_SOURCE_PERMISSIONS
  PATTERN Containerfile EXCLUDE)

# The man pages and the bash completion are generated from the program's option table.
set(reference_directory ${PROJECT_BINARY_DIR}/reference)
file(MAKE_DIRECTORY ${reference_directory})
foreach(format man completion)
  install(CODE "execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND
    [[$<TARGET_FILE:bwsurvey-sim>]] reference ${format} [[${reference_directory}/${format}]])")
endforeach()
install(DIRECTORY ${reference_directory}/man/ DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(DIRECTORY ${reference_directory}/completion/
  DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)

set(CPACK_GENERATOR TGZ)
include(CPack)

if(BWSURVEY_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(tests/gpu)
endif()
