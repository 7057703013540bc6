# Tests of src/gpu and kernels. Those that need a GPU skip without one.
function(add_gpu_test name source)
  add_executable(${name} ${source})
  target_include_directories(${name} PRIVATE ..)
  target_link_libraries(${name} PRIVATE ${ARGN} core)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES LABELS unit SKIP_RETURN_CODE 77)
endfunction()

set(gpu_directory ${PROJECT_SOURCE_DIR}/src/gpu)
add_gpu_test(test_host_side "test_host_side.c;${gpu_directory}/host.c;${gpu_directory}/numa.c;${gpu_directory}/staging.c")
# The real readers of sysfs, for tests that give them a mock tree.
add_library(sysfs_readers OBJECT mock_sysfs.c
  ${gpu_directory}/nic.c ${gpu_directory}/pcie.c ${gpu_directory}/sysfs.c ${gpu_directory}/system.c)
target_link_libraries(sysfs_readers PUBLIC core)
foreach(name test_pcie test_nic test_nccl_log)
  add_gpu_test(${name} ${name}.c sysfs_readers)
endforeach()
add_executable(replay_nccl_log replay_nccl_log.c)
target_link_libraries(replay_nccl_log PRIVATE sysfs_readers core)
set_target_properties(replay_nccl_log PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

add_gpu_test(test_contract_simulated test_contract.c simulated_gpu simulator)
add_gpu_test(test_nvml_contract_simulated test_nvml_contract.c simulated_gpu simulator)
set_tests_properties(test_contract_simulated test_nvml_contract_simulated PROPERTIES
  ENVIRONMENT BWSURVEY_SIM=${CMAKE_CURRENT_SOURCE_DIR}/contract.txt)

if(BWSURVEY_CUDA)
  # The linter sees these files once, as they are compiled for CUDA.
  set_target_properties(simulated_gpu test_contract_simulated test_nvml_contract_simulated
    PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  add_gpu_test(test_kernels test_kernels.c gpu)
  add_gpu_test(test_slices test_slices.c gpu)
  add_gpu_test(test_background ../measure/test_background.c gpu)
  target_link_options(test_background PRIVATE LINKER:--wrap=sched_getaffinity)
  add_gpu_test(test_contract test_contract.c gpu)
  add_gpu_test(test_nvml_contract test_nvml_contract.c gpu)
  find_path(NVML_INCLUDE_DIR nvml.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
  if(NVML_INCLUDE_DIR)
    file(STRINGS ${NVML_INCLUDE_DIR}/nvml.h has_all_nvml_names REGEX NVML_GPU_RECOVERY_ACTION_SYSTEM_REBOOT)
  endif()
  find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
  if(NCCL_INCLUDE_DIR)
    add_gpu_test(test_nccl_header test_nccl_header.c)
    target_include_directories(test_nccl_header SYSTEM PRIVATE
      ${NCCL_INCLUDE_DIR} ${CUDAToolkit_INCLUDE_DIRS})
  endif()
  if(has_all_nvml_names)
    add_gpu_test(test_nvml_header test_nvml_header.c)
    target_include_directories(test_nvml_header SYSTEM PRIVATE ${NVML_INCLUDE_DIR})
    target_compile_options(test_nvml_header PRIVATE -Wno-unused-local-typedefs)
  endif()
else()
  # These tests link only with CUDA. Compiling them keeps them consistent with the headers.
  add_library(cuda_tests_compile_check OBJECT test_kernels.c test_slices.c)
  target_include_directories(cuda_tests_compile_check PRIVATE ..)
  target_link_libraries(cuda_tests_compile_check PRIVATE simulator)
endif()

# A copy of the simulator whose src/gpu counts the lines that it runs, for coverage.sh.
if(CMAKE_C_COMPILER_ID STREQUAL "GNU" AND NOT BWSURVEY_SANITIZE)
  add_executable(bwsurvey-counted
    ${PROJECT_SOURCE_DIR}/src/main.c ${simulated_gpu_sources} dump_counts.c)
  target_link_libraries(bwsurvey-counted PRIVATE simulator)
  target_link_options(bwsurvey-counted PRIVATE LINKER:--wrap=_exit)
  set_target_properties(bwsurvey-counted PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  foreach(name bwsurvey-counted test_host_side sysfs_readers)
    target_compile_options(${name} PRIVATE --coverage -Og)
    target_link_options(${name} PUBLIC --coverage)
  endforeach()
  add_test(NAME coverage COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/coverage.sh)
  set_tests_properties(coverage PROPERTIES ENVIRONMENT BWSURVEY_BUILD=${PROJECT_BINARY_DIR})
endif()
