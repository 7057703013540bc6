#!/usr/bin/env bash
# Usage: tests/variant.sh sanitize|conda|mpich|standalone|container
#
# Builds another configuration in a subdirectory of the build directory, and tests it. Those that
# download packages run only where CI is set.
#   sanitize    with AddressSanitizer and UndefinedBehaviorSanitizer
#   conda       with GCC 13, CUDA 12, Open MPI 5 and HDF5 2 from conda-forge
#   mpich       the simulator with conda-forge's MPICH, also under Slurm
#   standalone  the archive of src/standalone/build.sh
#   container   the image of jobs/Containerfile; it needs root, and tests/run.sh omits it
# shellcheck disable=SC2317  # the test_ functions are called by name
set -euo pipefail
source "$(dirname -- "${BASH_SOURCE[0]}")/../jobs/lib/common.sh"
source "$jobs_directory/lib/setup.sh"
python=${BWSURVEY_PYTHON:-$build_directory/venv/bin/python}
has_command "$python" || python=python3

build_variant() {
    configure_build "$variant_directory" -DBWSURVEY_WERROR=ON "$@" ||
        die_with_log "CMake cannot configure $variant_directory"
    compile_build "$variant_directory"
}

# skip_outside_ci DOWNLOAD_SIZE
skip_outside_ci() {
    [[ ${CI-} ]] && return
    log_message "skipped: ${variant_directory##*/} downloads $1; CI=true runs it"
    exit 77
}

# run_pytest FILE OPTION...: runs a file of tests/ against the variant's build.
run_pytest() {
    BWSURVEY_BUILD=$variant_directory "$python" -m pytest -q -ra -p no:cacheprovider \
        "$source_directory/tests/$1" "${@:2}"
}

install_environment() {
    install_conda_packages "$environment" "$@" || die_with_log "cannot install from conda-forge"
}

test_sanitize() {
    build_variant --preset sanitize -DBWSURVEY_PYTHON="$python"
    # A sanitizer error in a worker would look like a faulty GPU, so reports are written to files,
    # and any such file fails the test.
    local reports=$variant_directory/reports status=0
    rm -rf -- "$reports" && mkdir -- "$reports"
    export ASAN_OPTIONS="log_path='$reports/report':exitcode=99:allocator_may_return_null=1"
    ASAN_OPTIONS+=":handle_segv=0:suppressions='$source_directory/tests/asan.supp'"
    export UBSAN_OPTIONS=print_stacktrace=1:exitcode=99
    ctest --test-dir "$variant_directory" --output-on-failure --no-tests=error -L unit || status=1
    # Open MPI never frees what it allocates.
    ASAN_OPTIONS+=:detect_leaks=0
    PYTHONPATH=$source_directory/tests PYTEST_PLUGINS=sample_cases \
        ctest --test-dir "$variant_directory" --output-on-failure -LE unit || status=1
    # On a damaged file, HDF5's metadata cache can free an invalid pointer, which asan.supp cannot
    # suppress.
    grep -rlZ ' in H5C_' "$reports" | xargs -0r rm -- || true
    ! grep -rh -A 40 'ERROR: \|runtime error' "$reports" && return "$status"
}

test_mpich() {
    skip_outside_ci "60 MB"
    install_environment mpich
    export MPICH_CC=${CC:-cc} PATH=$environment/bin:$PATH
    build_variant --preset simulator -DCMAKE_BUILD_TYPE=None \
        -DMPI_C_COMPILER="$environment/bin/mpicc" -DCMAKE_INSTALL_RPATH="$environment/lib"
    "$variant_directory/bwsurvey-sim" --mpi-version | grep MPICH
    # One survey through srun, and one through MPICH's own launcher.
    run_pytest cluster/slurm/test_slurm_single_job.py -k '(measured_once or pmix) and unconstrained'
}

test_conda() {
    skip_outside_ci "400 MB"
    select_packages conda_packages "${!conda_packages[@]}"
    # c-compiler and cxx-compiler pin one version of GCC, so the packages behind them are named.
    packages=("${packages[@]/%c-compiler/gcc=13}")
    install_environment "${packages[@]/%cxx-compiler/gxx=13}"
    activate_conda_environment "$environment"
    # The standalone variant is the optimized build with GCC 13. This one also compiles the tests.
    build_variant --preset test -DCMAKE_C_FLAGS_RELEASE=-O0 -DCMAKE_CUDA_ARCHITECTURES=70-real
    cd -- "$variant_directory"
    "$CC" -dumpversion | grep '^13'
    nvcc --version | grep 'release 12'
    ldd bwsurvey | grep -F "$environment/lib/libhdf5.so"
    printf '%s\n' "a v100" "a v100" "b h100" >cluster.txt
    BWSURVEY_SIM=cluster.txt mpirun --allow-run-as-root --oversubscribe -n 3 \
        ./bwsurvey-sim run --brief --force -o survey.h5
    h5dump -a mpi_version survey.h5 | grep 'Open MPI v5'
    # A file that the newer HDF5 wrote must open with the older one.
    "$build_directory/bwsurvey-sim" check survey.h5
    ./bwsurvey check survey.h5
}

test_standalone() {
    skip_outside_ci "400 MB"
    BWSURVEY_BUILD=$variant_directory "$source_directory/src/standalone/build.sh" -DBWSURVEY_WERROR=ON \
        -DCMAKE_C_FLAGS_RELEASE=-O1 -DCMAKE_CUDA_ARCHITECTURES=120-real
    run_pytest install/standalone_archive_test.py
}

test_container() {
    { has_command buildah && has_command debootstrap; } ||
        install_debian_packages buildah debootstrap || die "cannot install buildah and debootstrap"
    has_command apptainer || { install_environment apptainer && PATH+=:$environment/bin; }
    run_pytest install/container_image_test.py
}

declare -F "test_${1-}" >/dev/null || { print_usage >&2 && exit 2; }
variant_directory=$build_directory/variant-$1
environment=$variant_directory-env
"test_$1"
