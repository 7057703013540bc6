#!/usr/bin/env bash
# Usage: local.sh [-o FILE] [OPTION OF `bwsurvey run`]...
#
# Builds bwsurvey, surveys this machine with one rank for each GPU, and writes an HTML report
# beside the result. It uses the compilers and libraries that it finds, and installs those that
# are missing: Debian's packages as root, or else conda-forge's into the build directory.
# A machine with no NVIDIA hardware surveys a simulated cluster instead.
#
# The exit status is the survey's: 0 pass, 1 a GPU failed or was not measured, 2 no survey.
set -euo pipefail
source "$(dirname -- "$(realpath -- "$0")")/lib/common.sh"
source "$jobs_directory/lib/setup.sh"

parse_arguments() {
    output="" options=()
    while (($#)); do
        case $1 in
        -h | --help) print_usage && exit ;;
        -o | --output) [[ ${2-} ]] || die "$1 needs a value" && output=$2 && shift ;;
        --output=*) output=${1#*=} ;;
        --version) die "--version is an option of the program: run bwsurvey --version" ;;
        -o*) output=${1#-o} ;;
        *) options+=("$1") ;;
        esac
        shift
    done
    [[ ! -d $output && $output != */ ]] || die "-o $output is a directory; give the path of a file"
}

build_checkout() {
    prepare_build --preset default
    log_message "Building in $build_directory"
    local targets=(bwsurvey-sim)
    [[ $with_cuda == OFF ]] || targets+=(bwsurvey)
    compile_build "$build_directory" --target "${targets[@]}"
    program_directory=$build_directory example_cluster=$source_directory/tests/sim/example.txt
}

reserve_default_output() {
    reserve_output_name bwsurvey "$@"
    options+=(--force)
    trap '[[ -s $output ]] || rm -f -- "$output"' EXIT
}

select_hardware() {
    program=${BWSURVEY:-$program_directory/bwsurvey}
    [[ $output ]] || reserve_default_output
    count_gpus "$(timeout 60 nvidia-smi -L 2>&1)"
    options=(--expect-gpus="$gpu_count" "${options[@]}")
}

select_simulator() {
    program=$program_directory/bwsurvey-sim
    [[ -x $program ]] ||
        die "this machine has no NVIDIA hardware, and the simulator $program is not installed"
    [[ $output ]] || reserve_default_output -simulated
    [[ ${output##*/} == *simulated* ]] || output=${output%.h5}-simulated.h5
    export BWSURVEY_SIM=${BWSURVEY_SIM:-$example_cluster}
    gpu_count=$(grep -cv '^\s*\(#\|$\)' -- "$BWSURVEY_SIM") || die "$BWSURVEY_SIM describes no GPU"
    # Several nodes require MPI. Exit status 1 is a verdict, so mpirun's abort message is suppressed.
    launcher+=(OMPI_MCA_orte_execute_quiet=1 PRTE_MCA_prte_execute_quiet=1 mpirun)
    ! uses_open_mpi || launcher+=(--allow-run-as-root --oversubscribe)
    launcher+=(--bind-to none -n "$gpu_count")
    log_message "This machine has no NVIDIA hardware. Surveying the SIMULATED cluster in"
    log_message "$BWSURVEY_SIM: its results say nothing about any real GPU."
}

write_report() {
    local report_file=${output%.h5}.html analyzer=bwsurvey-analyze
    local package=$source_directory/analysis
    if [[ -d $package ]] && install_python_packages -e "$package"; then
        analyzer=$build_directory/venv/bin/$analyzer
    fi
    local command=("$analyzer" report "$output" -o "$report_file")
    if ! has_command "$analyzer"; then
        log_message "No report: $analyzer is not installed. With Python 3.11 or later, run:"
        log_message "  pip install ./analysis && $(quote_arguments "${command[@]}")"
    elif "${command[@]}" >/dev/null; then
        echo "Report: $report_file"
    fi
}

parse_arguments "$@"
load_site_config
if [[ -f $source_directory/CMakeLists.txt ]]; then
    build_checkout
else
    program_directory=$(realpath -m -- "$jobs_directory/../../../bin")
    example_cluster=$source_directory/example.txt
fi
clear_job_environment
if has_nvidia_hardware; then select_hardware; else select_simulator; fi
[[ $output != -* ]] || output=./$output

status=0
"${launcher[@]}" "$program" run -o "$output" "${options[@]}" || status=$?
((status != 2)) || exit 2
if ((status > 2)) || [[ ! -s $output ]]; then
    die "the survey did not finish (exit status $status)"
fi
write_report
exit "$status"
