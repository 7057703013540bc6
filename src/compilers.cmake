# Selects a C compiler that supports C23, and a host compiler that nvcc accepts. They often differ:
# CUDA 13.0 refuses GCC 16, and GCC 12 lacks C23. A compiler that the user names is never replaced.
#
# `cmake -P src/compilers.cmake` prints each selection, or `missing`, for jobs/lib/setup.sh.
cmake_minimum_required(VERSION 4.4)

# Sets `result_variable` to FALSE unless the command in ARGN succeeds on the source text `source`.
function(probe_compiler result_variable source)
  execute_process(COMMAND ${CMAKE_COMMAND} -E echo "${source}" COMMAND ${ARGN}
    RESULT_VARIABLE status OUTPUT_QUIET ERROR_QUIET)
  if(NOT status EQUAL 0)
    set(${result_variable} FALSE PARENT_SCOPE)
  endif()
endfunction()

function(validate_c23_compiler result_variable compiler)
  probe_compiler(${result_variable} "enum e : char { E }; constexpr int i = E; void *p = nullptr;"
    ${compiler} ${ARGN} -std=gnu2x -fsyntax-only -x c -)
  return(PROPAGATE ${result_variable})
endfunction()

# The toolkit's headers, which nvcc always includes, stop at a host compiler that is too new.
function(validate_host_compiler result_variable compiler)
  probe_compiler(${result_variable} "" ${nvcc} -ccbin ${compiler} -E -x cu -)
  return(PROPAGATE ${result_variable})
endfunction()

# Sets `result_variable` to the C compiler's command, or to a false value. CC selects it, if set.
function(find_c23_compiler result_variable)
  separate_arguments(compiler UNIX_COMMAND "$ENV{CC}")
  if(compiler)
    validate_c23_compiler(compiler ${compiler})
  else()
    unset(compiler)
    find_program(compiler NO_CACHE VALIDATOR validate_c23_compiler
      NAMES cc gcc gcc-16 gcc-15 gcc-14 gcc-13 clang clang-22 clang-21 clang-20 clang-19)
  endif()
  set(${result_variable} ${compiler} PARENT_SCOPE)
endfunction()

# Sets `result_variable` to the host compiler for nvcc, or to a false value. It is `default` where
# nvcc works as it is, and where there is no nvcc, which enable_language() reports.
function(find_host_compiler result_variable)
  separate_arguments(nvcc UNIX_COMMAND "$ENV{CUDACXX}")
  if(CMAKE_CUDA_COMPILER)
    set(nvcc ${CMAKE_CUDA_COMPILER})
  elseif(NOT nvcc)
    unset(nvcc)
    find_program(nvcc nvcc NO_CACHE PATHS ENV CUDA_PATH PATH_SUFFIXES bin)
  endif()
  set(compiler default)
  if(NOT "$ENV{CUDAHOSTCXX}" STREQUAL "")
    validate_host_compiler(compiler $ENV{CUDAHOSTCXX})
  elseif(nvcc)
    probe_compiler(compiler "" ${nvcc} -E -x cu -)
    if(NOT compiler)
      unset(compiler)
      find_program(compiler NO_CACHE VALIDATOR validate_host_compiler
        NAMES g++ g++-15 g++-14 g++-13 g++-12 g++-11 clang++ clang++-20 clang++-19)
    endif()
  endif()
  set(${result_variable} ${compiler} PARENT_SCOPE)
endfunction()

# enable_language() must be called at file scope, so these two are macros.
macro(enable_c23)
  if(NOT CMAKE_C_COMPILER)
    find_c23_compiler(c_compiler)
    if(NOT c_compiler)
      message(FATAL_ERROR "No C compiler with C23 support was found (CC='$ENV{CC}'). Set CC to "
        "GCC 13 or later, or to Clang 19 or later. jobs/local.sh installs one.")
    elseif("$ENV{CC}" STREQUAL "")
      set(CMAKE_C_COMPILER ${c_compiler} CACHE FILEPATH "C compiler" FORCE)
    endif()
  endif()
  enable_language(C)
  set(supports_c23 TRUE)
  validate_c23_compiler(supports_c23 ${CMAKE_C_COMPILER} ${CMAKE_C_COMPILER_ARG1})
  if(NOT supports_c23)
    message(FATAL_ERROR "CMAKE_C_COMPILER=${CMAKE_C_COMPILER} does not support C23. Configure "
      "with --fresh and GCC 13 or later, or Clang 19 or later.")
  endif()
endmacro()

macro(enable_cuda)
  if(NOT CMAKE_CUDA_HOST_COMPILER AND NOT BWSURVEY_HOST_COMPILER_CHECKED)
    find_host_compiler(host_compiler)
    if(NOT host_compiler)
      message(FATAL_ERROR "nvcc accepts no host compiler that was found "
        "(CUDAHOSTCXX='$ENV{CUDAHOSTCXX}'). CUDA 13.0 needs GCC 15 or earlier, and CUDA 12.8 GCC "
        "14 or earlier. Set CUDAHOSTCXX to such a g++. jobs/local.sh installs one.")
    elseif(NOT host_compiler STREQUAL "default")
      message(STATUS "nvcc refuses the default host compiler; using ${host_compiler}")
      set(CMAKE_CUDA_HOST_COMPILER ${host_compiler} CACHE FILEPATH "Host compiler for nvcc" FORCE)
    endif()
  endif()
  enable_language(CUDA)
  set(BWSURVEY_HOST_COMPILER_CHECKED TRUE CACHE INTERNAL "")
endmacro()

if(CMAKE_SCRIPT_MODE_FILE)
  foreach(requirement c23_compiler host_compiler)
    cmake_language(CALL find_${requirement} found)
    if(NOT found)
      set(found missing)
    endif()
    message(STATUS "${requirement} ${found}")
  endforeach()
endif()
