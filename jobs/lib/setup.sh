# shellcheck shell=bash
# Finds or installs the build dependencies, and runs CMake. Requires common.sh.

source "${jobs_directory:?}/lib/machine.sh"
source_directory=$(realpath -- "$jobs_directory/..")
build_directory=$(realpath -m -- "${BWSURVEY_BUILD:-$source_directory/build}")
minimum_cmake_version=4.4

# The packages that provide each dependency. CUDA 12 supports older drivers than 13, and Volta.
# shellcheck disable=SC2034  # read by select_packages
declare -A debian_packages=([make]=ninja-build [mpi]="libopenmpi-dev openmpi-bin"
    [hdf5]=libhdf5-dev [hwloc]=libhwloc-dev)
# shellcheck disable=SC2034  # read by select_packages
declare -A conda_packages=([c23_compiler]="c-compiler gcc>=13 binutils"
    [host_compiler]=cxx-compiler [cmake]="cmake>=$minimum_cmake_version" [make]=ninja
    [mpi]="openmpi>=5" [hdf5]="hdf5>=2=nompi*" [hwloc]=libhwloc
    [cuda]="cuda-version=12 cuda-nvcc cuda-cudart-dev cuda-cudart-static cuda-cupti-dev \
        cuda-nvtx-dev")

# run_logged NAME COMMAND...: redirects the output to NAME.log in the build directory, and sets
# `log_file` to that path.
run_logged() {
    log_file=$build_directory/$1.log
    mkdir -p -- "$build_directory"
    "${@:2}" >"$log_file" 2>&1 </dev/null
}

die_with_log() {
    [[ ${log_file-} ]] || die "$1"
    tail -n 40 -- "$log_file" | cut -c 1-300 >&2
    die "$1; the complete output is in $log_file"
}

# select_packages TABLE DEPENDENCY...: sets `packages` to the table's entries for the dependencies.
select_packages() {
    local -n table=$1
    local dependency names
    packages=()
    for dependency in "${@:2}"; do
        read -ra names <<<"${table[$dependency]-}"
        packages+=("${names[@]}")
    done
}

run_apt_get() {
    ((EUID == 0)) && has_command apt-get || return 1
    local options=(-o DPkg::Lock::Timeout=120)
    # Fail quickly on a machine without a network.
    [[ ${CI-} ]] || options+=(-o Acquire::Retries=0 -o Acquire::http::Timeout=10)
    DEBIAN_FRONTEND=noninteractive run_logged apt apt-get "${options[@]}" "$@"
}

# Updates once for each script. A failure is ignored, because the cached lists may suffice.
update_debian_package_lists() {
    [[ ${has_updated_package_lists-} ]] || run_apt_get update || true
    has_updated_package_lists=true
}

install_debian_packages() {
    ((EUID == 0)) && has_command apt-get || return 1
    log_message "Installing $* with apt-get"
    update_debian_package_lists
    run_apt_get install -y --no-install-recommends "$@"
}

# extract_debian_packages DIRECTORY PACKAGE...: unpacks the packages without installing them.
extract_debian_packages() {
    local archive
    update_debian_package_lists
    mkdir -p -- "$1" && run_logged apt env -C "$1" apt-get download "${@:2}" || return
    for archive in "$1"/*.deb; do
        run_logged apt dpkg-deb -x "$archive" "$1" || return
    done
}

# install_conda_packages PREFIX PACKAGE...
install_conda_packages() {
    local tool subcommand=create
    tool=$(type -P "${MAMBA_EXE-}" micromamba mamba "${CONDA_EXE-}" conda | head -n 1) || true
    [[ $tool ]] || return 1
    [[ ! -d $1/conda-meta ]] || subcommand=install
    log_message "Installing ${*:2} from conda-forge into $1"
    run_logged "conda-${1##*/}" \
        "$tool" "$subcommand" -y -p "$1" --override-channels -c conda-forge "${@:2}"
}

# activate_conda_environment PREFIX: does nothing if PREFIX is not a conda environment.
activate_conda_environment() {
    [[ -d $1/conda-meta ]] || return 0
    export CONDA_PREFIX=$1 PATH=$1/bin:$PATH
    export CMAKE_PREFIX_PATH=$1${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}
    local script
    for script in "$1"/etc/conda/activate.d/*.sh; do
        [[ ! -f $script ]] || run_without_errexit source "$script" >/dev/null
    done
}

create_venv_with_python3() {
    python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null &&
        run_logged venv python3 -m venv --clear "$venv"
}

# Sets `venv` to the build directory's Python environment, and creates it if necessary.
create_venv() {
    venv=$build_directory/venv
    [[ -x $venv/bin/pip ]] || create_venv_with_python3 ||
        { install_debian_packages python3-venv && create_venv_with_python3; } ||
        { rm -rf -- "$venv" && install_conda_packages "$venv" python pip; }
}

# Runs `pip install` with the given arguments in the build directory's Python environment, unless
# that has succeeded with the same arguments and requirement files.
install_python_packages() {
    local checksum
    checksum=$(cat - "$source_directory"/{analysis/pyproject.toml,tests/requirements.txt} \
        <<<"$*" 2>&1 | cksum | tr ' ' -) || true
    local stamp_file=$build_directory/venv/installed-$checksum
    [[ ! -f $stamp_file ]] || return 0
    create_venv || return 1
    log_message "Installing Python packages into $venv"
    # Unlike options, these variables reach the pip subprocess that builds a package.
    [[ ${CI-} ]] || local -x PIP_RETRIES=0 PIP_DEFAULT_TIMEOUT=15
    run_logged pip "$venv/bin/python" -m pip install --no-compile "$@" && touch -- "$stamp_file"
}

has_header() {
    "${CC:-cc}" -E -include "$1" -x c /dev/null &>/dev/null
}

has_supported_cmake() {
    has_command cmake && printf '%s\n' "$minimum_cmake_version" \
        "$(cmake --version | grep -om1 '[0-9][0-9.]*')" | sort -CV
}

# NVIDIA's installer does not add the toolkit to the PATH.
has_nvcc() {
    has_command nvcc || PATH+=:${CUDA_HOME:-/usr/local/cuda}/bin
    has_command "${CUDACXX:-nvcc}"
}

# Puts a supported CMake on the PATH. Distributions package older versions, so a missing one is
# installed from conda-forge or PyPI into the build directory.
provide_cmake() {
    local prefix=$build_directory/cmake requirement=${conda_packages[cmake]}
    has_supported_cmake && return
    PATH=$prefix/cmake/data/bin:$prefix/bin:$PATH
    has_supported_cmake || install_conda_packages "$prefix" "$requirement" ||
        install_python_packages --upgrade --target "$prefix" "$requirement" || true
    hash -r
    has_supported_cmake
}

# Sets `missing` to the dependencies that this machine lacks.
find_missing_dependencies() {
    local compiler selection
    missing=()
    if has_supported_cmake; then
        while read -r _ compiler selection; do
            [[ $selection == missing ]] || continue
            [[ $compiler == host_compiler && $with_cuda == OFF ]] || missing+=("$compiler")
        done < <(cmake -P "$source_directory/src/compilers.cmake")
    else
        missing+=(cmake)
        # The compilers cannot be checked without CMake.
        has_command "${CC:-cc}" || missing+=(c23_compiler host_compiler)
    fi
    has_command ninja || has_command make || missing+=(make)
    has_command mpicc && has_command mpirun || missing+=(mpi)
    has_command h5cc || has_command h5pcc || has_header hdf5.h || missing+=(hdf5)
    has_header hwloc.h || [[ -f $build_directory/conda/include/hwloc.h ]] || missing+=(hwloc)
    [[ $with_cuda == OFF ]] || has_nvcc || missing+=(cuda)
}

# Prints the first of the given Debian packages that the distribution has.
find_debian_package() {
    local package
    for package; do
        [[ $(apt-cache show "$package" 2>/dev/null) != Package:* ]] || { echo "$package" && break; }
    done
}

# Sets `packages` to the Debian packages of the `missing` dependencies. The default GCC may lack C23
# (Debian 12, Ubuntu 22.04) or be too new for nvcc, so the compilers are chosen by version.
# shellcheck disable=SC2034  # read by select_packages
select_debian_packages() {
    debian_packages[c23_compiler]="gcc $(find_debian_package gcc-{14,13} clang-{22,19})"
    debian_packages[host_compiler]="g++ $(find_debian_package g++-{13,12})"
    select_packages debian_packages "${missing[@]}"
}

install_missing_dependencies() {
    find_missing_dependencies
    update_debian_package_lists
    select_debian_packages
    # Debian's CUDA toolkit is too old.
    if [[ ${missing[*]} != *cuda* && ${packages-} ]] && install_debian_packages "${packages[@]}"; then
        provide_cmake || true
        find_missing_dependencies
        select_debian_packages
    fi
    ((${#missing[@]})) || return 0
    local alternative="sudo apt-get install ${packages[*]}" dependencies=("${missing[@]}")
    [[ ${missing[*]} != *cmake* ]] ||
        alternative="${packages:+$alternative && }pip install '${conda_packages[cmake]}'"
    [[ ${missing[*]} != *cuda* ]] ||
        alternative="module load cuda    (or install NVIDIA's CUDA toolkit)"
    # conda-forge's compilers link only with conda-forge's libraries.
    if [[ ${missing[*]} =~ compiler|cuda ]]; then
        dependencies=(c23_compiler cmake make mpi hdf5 hwloc)
        [[ $with_cuda == OFF ]] || dependencies+=(host_compiler cuda)
    fi
    select_packages conda_packages "${dependencies[@]}"
    local prefix=$build_directory/conda
    install_conda_packages "$prefix" "${packages[@]}" && activate_conda_environment "$prefix" &&
        return
    die "missing build dependencies: ${missing[*]}. bwsurvey requires CMake $minimum_cmake_version, \
GCC 13 or Clang 19, or later versions, and a g++ that nvcc accepts. Load them in ${site_file:?}, \
or run one of these commands, and try again:
  $alternative
  $(quote_arguments micromamba create -y -p "$prefix" -c conda-forge "${packages[@]}")"
}

# configure_build DIRECTORY CMAKE_OPTION...
configure_build() {
    if [[ ! -f $1/CMakeCache.txt ]] && has_command ninja; then
        local -x CMAKE_GENERATOR=Ninja
    fi
    # Environment modules often export only the compiler's search paths.
    local -x CMAKE_INCLUDE_PATH=${CMAKE_INCLUDE_PATH-}:${CPATH-}:${C_INCLUDE_PATH-}
    local -x CMAKE_LIBRARY_PATH=${CMAKE_LIBRARY_PATH-}:${LIBRARY_PATH-}
    run_logged "configure-${1##*/}" cmake -S "$source_directory" -B "$@"
}

# compile_build DIRECTORY CMAKE_BUILD_OPTION...
compile_build() {
    run_logged "compile-${1##*/}" cmake --build "$1" --parallel "$(nproc)" "${@:2}" ||
        die_with_log "the build failed"
}

# Configures the build directory with the given CMake options, and sets `with_cuda` to ON or OFF.
# It installs dependencies only if CMake cannot configure the build without them.
prepare_build() {
    activate_conda_environment "$build_directory/conda"
    with_cuda=ON
    if ! has_nvcc && ! has_nvidia_hardware; then
        log_message "skipped: there is neither nvcc nor a GPU, so only the simulator is built"
        with_cuda=OFF
    fi
    local options=("$build_directory" "$@" "-DBWSURVEY_CUDA=$with_cuda")
    provide_cmake && has_command mpirun && configure_build "${options[@]}" && return
    install_missing_dependencies
    rm -rf -- "$build_directory"/{CMakeCache.txt,CMakeFiles}
    configure_build "${options[@]}" || die_with_log "CMake cannot configure $build_directory"
}
