#!/usr/bin/env bash
# Usage: src/standalone/build.sh [CMAKE OPTION]...
#
# Builds the standalone archive and prints its path. Its bwsurvey has no MPI and has HDF5 and hwloc
# linked in, so it needs only the NVIDIA driver and glibc 2.28 or later.
#
# Run it in a checkout on Debian 12, with micromamba, mamba or conda. It downloads the compilers,
# CUDA 12 and glibc 2.28 from conda-forge, and Debian's static libraries, into build-standalone/
# (or BWSURVEY_BUILD). Root is not required.
set -euo pipefail
source "$(dirname -- "$(realpath -- "$0")")/../../jobs/lib/common.sh"
BWSURVEY_BUILD=${BWSURVEY_BUILD:-$jobs_directory/../build-standalone}
source "$jobs_directory/lib/setup.sh"
[[ ${1-} != @(-h|--help) ]] || { print_usage && exit; }

toolchain=$build_directory/toolchain libraries=$build_directory/libraries
select_packages conda_packages cmake make cuda
[[ -x $toolchain/bin/nvcc ]] ||
    install_conda_packages "$toolchain" gcc=13 gxx=13 sysroot_linux-64=2.28 "${packages[@]}" ||
    die "cannot install the toolchain with micromamba, mamba or conda; see $build_directory/*.log"
[[ -d $libraries/usr ]] ||
    extract_debian_packages "$libraries" libhdf5-dev libhwloc-dev libaec-dev zlib1g-dev ||
    die_with_log "cannot download Debian's static libraries"

activate_conda_environment "$toolchain"
# Neither conda's optimization flags nor this machine's libraries may enter the build.
unset CFLAGS CXXFLAGS LDFLAGS CPATH C_INCLUDE_PATH LIBRARY_PATH CUDACXX CUDAHOSTCXX
configure_build "$build_directory" --preset standalone -DCMAKE_PREFIX_PATH="$libraries/usr" "$@" ||
    die_with_log "CMake cannot configure $build_directory"
log_message "Building in $build_directory"
compile_build "$build_directory"
rm -f -- "$build_directory"/bwsurvey-*.tar.gz
run_logged package cpack --config "$build_directory/CPackConfig.cmake" -B "$build_directory" ||
    die_with_log "CPack failed"
printf '%s\n' "$build_directory"/bwsurvey-*.tar.gz
