#!/usr/bin/env bash
# Usage: tests/run.sh [CTEST OPTIONS]
#
# Installs what is missing, builds, and runs every test through CTest. Tests that this machine
# cannot run are listed as skipped. `-N` lists the tests; `-R slurm` or `-L lint` selects some.
set -euo pipefail
source "$(dirname -- "${BASH_SOURCE[0]}")/../jobs/lib/common.sh"
source "$jobs_directory/lib/setup.sh"
[[ ${1-} != @(-h|--help) ]] || { print_usage && exit; }

# install_optional DESCRIPTION COMMAND...: a failure skips the dependent tests, except in CI.
install_optional() {
    "${@:2}" && return
    [[ -z ${CI-} ]] || die_with_log "cannot install $1"
    log_message "skipped: cannot install $1"
}

install_test_tools() {
    local tool required=()
    for tool in shellcheck chromium git; do
        has_command "$tool" || required+=("$tool")
    done
    has_command h5dump || required+=(hdf5-tools)
    has_command ip || required+=(iproute2)
    has_command pgrep || required+=(procps)
    # Never replace the Slurm of a machine that belongs to a cluster.
    has_command sbatch || required+=(slurmctld slurmd slurm-client munge)
    ((${#required[@]} == 0)) ||
        install_optional "${required[*]}" install_debian_packages "${required[@]}"
    # Installed separately: a distribution that lacks version 22 still has the packages above.
    { has_command clang-format-22 && has_command clang-tidy-22; } ||
        install_optional "clang-tidy-22" install_debian_packages clang-format-22 clang-tidy-22
    [[ -x $build_directory/tools/bin/biome ]] ||
        install_optional biome install_conda_packages "$build_directory/tools" biome=2.4
    has_command promtool || [[ -x $build_directory/promtool/usr/bin/promtool ]] ||
        install_optional promtool extract_promtool
}

# Installing Debian's package would start a Prometheus server, so it is only extracted.
# shellcheck disable=SC2317  # called by install_optional
extract_promtool() {
    local prefix=$build_directory/promtool
    { extract_debian_packages "$prefix" promtool || extract_debian_packages "$prefix" prometheus; } &&
        [[ -x $prefix/usr/bin/promtool ]]
}

# Some distributions of the toolkit omit nvml.h, with which a test compares our declarations.
# shellcheck disable=SC2317  # called by install_optional
install_nvml_header() {
    grep -q '^NVML_INCLUDE_DIR.*NOTFOUND' "$build_directory/CMakeCache.txt" || return 0
    local prefix=$build_directory/nvml
    install_python_packages --upgrade --target "$prefix" nvidia-nvml-dev &&
        configure_build "$build_directory" -DNVML_INCLUDE_DIR="$(echo "$prefix"/nvidia/*/include)"
}

load_site_config
# CI compiles the kernels for one architecture here, and for the oldest and newest in two variants.
if [[ ${CI-} ]] && ! has_nvidia_hardware; then
    export CUDAARCHS=${CUDAARCHS:-90-real}
fi
prepare_build --preset test
install_optional nvml.h install_nvml_header
log_message "Building in $build_directory"
compile_build "$build_directory" &
compile_pid=$!
install_test_tools
install_optional "the Python packages" install_python_packages \
    -r "$source_directory/tests/requirements.txt" -e "$source_directory/analysis[test]"
wait "$compile_pid"

python=$build_directory/venv/bin/python
"$python" -c 'import pytest' 2>/dev/null || python=python3
configure_build "$build_directory" -DBWSURVEY_PYTHON="$python" ||
    die_with_log "CMake cannot configure $build_directory"

# Hundreds of tests start Python, which would otherwise compile its libraries each time.
unset PYTHONDONTWRITEBYTECODE
status=0
# Two jobs more than there are CPUs, because the cluster tests are often idle.
ctest --test-dir "$build_directory" --output-on-failure --no-tests=error \
    --parallel $(($(nproc) + 2)) "$@" || status=$?
sed -nE 's/^SKIPPED \[[0-9]+\] ([^:]*)(:[0-9]+)?:/skipped: in \1,/; /^skipped:/p' \
    "$build_directory/Testing/Temporary/LastTest.log" 2>/dev/null | sort -u || true
exit "$status"
