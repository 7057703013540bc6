# Each unit/test_*.c is a test, and each bench/bench_*.c a program. The other C files are shared.
file(GLOB support_sources CONFIGURE_DEPENDS unit/*.c bench/*.c)
list(FILTER support_sources EXCLUDE REGEX "/(test|bench)_[^/]*$")
add_library(test_support STATIC ${support_sources})
target_include_directories(test_support PUBLIC .)
target_link_libraries(test_support PUBLIC core)
file(GLOB programs CONFIGURE_DEPENDS unit/test_*.c bench/bench_*.c)
foreach(source IN LISTS programs)
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE test_support)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  if(name MATCHES "^test_")
    add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
    set_tests_properties(${name} PROPERTIES LABELS unit SKIP_RETURN_CODE 77)
  endif()
endforeach()

set(BWSURVEY_PYTHON python3 CACHE STRING "The Python that runs pytest")
set(environment "BWSURVEY_BUILD=${PROJECT_BINARY_DIR}" "BWSURVEY_PYTHON=${BWSURVEY_PYTHON}")

# COST makes the longest tests start first.
function(add_script_test name label cost)
  add_test(NAME ${name} COMMAND ${ARGN} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES
    LABELS ${label} COST ${cost} ENVIRONMENT "${environment}" SKIP_RETURN_CODE 77 TIMEOUT 1800)
endfunction()

function(add_pytest name cost directory)
  cmake_parse_arguments(PARSE_ARGV 3 arg "" "" "INCLUDE;EXCLUDE")
  file(GLOB files CONFIGURE_DEPENDS ${directory}/test_*.py)
  foreach(filter INCLUDE EXCLUDE)
    if(arg_${filter})
      list(FILTER files ${filter} REGEX "/test_(${arg_${filter}})[^/]*$")
    endif()
  endforeach()
  add_script_test(${name} pytest ${cost}
    ${BWSURVEY_PYTHON} -m pytest -q -ra --durations=5 -p no:cacheprovider ${files})
  set_tests_properties(${name} PROPERTIES
    SKIP_REGULAR_EXPRESSION "\n[0-9]+ skipped in ;: No module named pytest\n;No module named 'bwsurvey_analyze'")
endfunction()

add_pytest(cli 90 cli)
# These tests often wait for a timeout, so they run as two concurrent halves.
add_pytest(mpi 140 cluster EXCLUDE "network|scenarios")
add_pytest(mpi_network 140 cluster INCLUDE "network|scenarios")
if(BWSURVEY_SANITIZE)
  return()
endif()
add_pytest(slurm 150 cluster/slurm)
add_pytest(install 20 install)
add_pytest(analysis 90 analysis)
add_pytest(gpu 1 gpu)
# A concurrent test would perturb its measurements.
if(TEST gpu)
  set_tests_properties(gpu PROPERTIES RUN_SERIAL ON)
endif()

# The verdict's accuracy targets on a few seeded fleets. These check no timing.
add_script_test(verdict_accuracy accuracy 5 bench_verdict quick)
add_script_test(fabric_accuracy accuracy 5 bench_fabric quick)
add_script_test(recorded_accuracy accuracy 10 ${CMAKE_COMMAND} -E env PYTHONPATH=tests
  ${BWSURVEY_PYTHON} tests/bench/bench_recorded.py $<TARGET_FILE:bwsurvey-sim> --fleets 2)
set_tests_properties(recorded_accuracy PROPERTIES SKIP_REGULAR_EXPRESSION "No module named 'h5py'")

add_script_test(sanitize variant 200 ${CMAKE_CURRENT_SOURCE_DIR}/variant.sh sanitize)
add_script_test(conda variant 50 ${CMAKE_CURRENT_SOURCE_DIR}/variant.sh conda)
add_script_test(standalone variant 40 ${CMAKE_CURRENT_SOURCE_DIR}/variant.sh standalone)
add_script_test(mpich variant 20 ${CMAKE_CURRENT_SOURCE_DIR}/variant.sh mpich)
foreach(linter layers clang-format clang-tidy ruff mypy shellcheck biome)
  add_script_test(${linter} lint 10 ${CMAKE_CURRENT_SOURCE_DIR}/lint.sh ${linter})
endforeach()
set_tests_properties(clang-tidy PROPERTIES COST 70)
