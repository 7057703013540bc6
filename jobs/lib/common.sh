# shellcheck shell=bash
# Sourced by every script in jobs/: logging, the site configuration and the path of the program.

jobs_directory=$(cd -P -- "$(dirname -- "${BASH_SOURCE[0]}")/.." && pwd)

# Writes its arguments to standard error as one line.
log_message() {
    printf '%s\n' "$*" >&2
}

# Logs an error message and exits with status 2.
die() {
    log_message "${0##*/}: $*"
    exit 2
}

has_command() {
    command -v -- "$1" >/dev/null
}

# Prints its arguments as one line that a shell parses back into the same arguments.
quote_arguments() {
    local argument tokens=()
    for argument; do
        if [[ $argument =~ ^[A-Za-z0-9_@%+=:,./-]+$ ]]; then
            tokens+=("$argument")
        else
            tokens+=("${argument@Q}")
        fi
    done
    printf '%s\n' "${tokens[*]}"
}

# Prints the header comment of the running script.
print_usage() {
    sed -n '/^# shellcheck/d; 2,/^[^#]/s/^# \?//p' "$0"
}

# Runs a command with errexit and nounset off, as `module` and conda's scripts require, and
# ignores its exit status.
run_without_errexit() {
    local -
    set +eu
    "$@"
    return 0
}

# Sets `site_file` to BWSURVEY_SITE or jobs/site.sh, and sources it.
load_site_config() {
    site_file=${BWSURVEY_SITE:-$jobs_directory/site.sh}
    [[ $site_file == /* ]] || site_file=$PWD/$site_file
    [[ -r $site_file ]] || die "cannot read the site configuration $site_file"
    # Slurm's daemons start scripts without PATH, and a job's environment may lack `module`.
    export PATH
    if grep -qE '^\s*(module|ml) ' "$site_file" && ! has_command module; then
        run_without_errexit source /etc/profile
    fi
    run_without_errexit source "$site_file"
}

# Sets `program` to BWSURVEY, or else to the first of: the installed executable, the checkout's
# build, bwsurvey on the PATH.
find_program() {
    local candidate candidates=("$jobs_directory"/{../../../bin,../build}/bwsurvey bwsurvey)
    [[ -z ${BWSURVEY-} ]] || candidates=("$BWSURVEY")
    for candidate in "${candidates[@]}"; do
        if program=$(type -P -- "$candidate") && [[ -x $program ]]; then
            program=$(realpath -- "$program")
            return
        fi
    done
    die "cannot find ${BWSURVEY:-bwsurvey}: build it with jobs/local.sh, or set BWSURVEY to its path"
}

# reserve_output_name PREFIX [SUFFIX]: sets `output` to an unused PREFIX-DATE-TIME[-N]SUFFIX.h5,
# and reserves that name by creating the file exclusively, empty.
reserve_output_name() {
    local stem attempt=1
    stem=$1-$(date +%Y%m%d-%H%M%S)
    output=$stem${2-}.h5
    until [[ ! -e ${output%.h5}.parts ]] && (set -C && : >"$output") 2>/dev/null; do
        [[ -e $output || -e ${output%.h5}.parts ]] || die "cannot write $(realpath -m -- "$output")"
        output=$stem-$((++attempt))${2-}.h5
    done
}

uses_open_mpi() {
    [[ $("$program" --mpi-version) == *"Open MPI"* ]]
}

# Users' copies of version 0.2.0's survey.sbatch call these functions by their former names.
for alias in 'say=log_message' 'quoted=quote_arguments' 'load_site=load_site_config'; do
    eval "${alias%=*}() { ${alias#*=} \"\$@\"; }"
done
