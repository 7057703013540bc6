# shellcheck shell=bash disable=SC2154
# Submits the jobs of one survey and waits for them. Used by jobs/submit.

declare -A time_limit_cache=() # results of estimate_time_limit
declare -A max_time=() # by partition

# All jobs of a survey share a name, so that Slurm can wait for, list and cancel them as one.
set_job_name() {
    job_name+=-$(cksum <<<"$output" | cut -d ' ' -f 1)
}

# Prints the survey's jobs in the format given.
list_jobs() {
    squeue --noheader --all --user="$UID" --name="$job_name" --format="$1"
}

# estimate_time_limit NODE_COUNT MAX_GPUS_PER_NODE: sets `time_limit`, in minutes.
estimate_time_limit() {
    local estimate name value
    if [[ -z ${time_limit_cache[$*]-} ]]; then
        estimate=$("$program" estimate "${run_options[@]}" --nodes="$1" --node-gpus="$2") || exit 2
        while read -r name value; do
            [[ $name != limit_seconds ]] || time_limit_cache[$*]=$((value / 60 + 1))
        done <<<"$estimate"
    fi
    time_limit=${time_limit_cache[$*]}
}

# warn_if_over_max_time MINUTES: Slurm accepts a job that exceeds the partition's MaxTime, and
# leaves it pending.
warn_if_over_max_time() {
    [[ ! -v max_time[$job_partition] && " ${sbatch_options[*]}" != *\ @(-t|--time=)* ]] || return 0
    max_time[$job_partition]=$(sinfo --noheader --partition="$job_partition" --format=%l |
        sed -n 1p) || true
    [[ ${max_time[$job_partition]} =~ ^((([0-9]+)-)?([0-9]+):)?([0-9]+):[0-9]+$ ]] || return 0
    local hours=$((10#0${BASH_REMATCH[3]} * 24 + 10#0${BASH_REMATCH[4]}))
    (($1 <= hours * 60 + 10#${BASH_REMATCH[5]})) ||
        log_message "A job needs $1 minutes, and the partition $job_partition allows" \
            "${max_time[$job_partition]}: it will not start, unless a QOS or a reservation" \
            "lifts that limit."
}

clean_environment() {
    local name
    # Node selection has consumed these, and the merge job must not inherit them.
    unset SBATCH_{PARTITION,CONSTRAINT,RESERVATION,GRES,WAIT} "${!SBATCH_GPUS@}"
    # If submit itself runs in a job, as under scrontab, srun would inherit that job's limits.
    [[ ${SLURM_JOB_ID-} ]] || return 0
    for name in "${!SLURM_@}" "${!PMIX_@}"; do
        [[ $name == @(SLURM_CONF*|SLURM_JWT|PMIX_MCA_*) ]] || unset "$name"
    done
}

# submit_job LOG SBATCH_OPTION... -- SCRIPT ARGUMENT...: sets `job_id`.
submit_job() {
    # sbatch expands % in the log's name, unless there is a backslash in it.
    local literal=${1//%/%%}
    [[ $1 != *\\* ]] || literal=${1//\\/\\\\}
    local command=(sbatch --parsable --no-requeue --open-mode=append --output="$literal")
    shift
    while [[ $1 != -- ]]; do command+=("$1") && shift; done
    command+=(--job-name="$job_name" "$jobs_directory/lib/batch" "BWSURVEY=$program"
        "BWSURVEY_JOBS=$jobs_directory" "BWSURVEY_SITE=$site_file"
        ${BWSURVEY_MPI:+"BWSURVEY_MPI=$BWSURVEY_MPI"} bash "${@:2}")
    if $dry_run; then
        quote_arguments "${command[@]}"
    else
        job_id=$("${command[@]}") && job_id=${job_id%%;*}
    fi
}

# Sets `request` to the sbatch options for exclusive use of the given nodes.
request_nodes() {
    local node count time_limit max_gpu_count=0 total_gpu_count=0 list=$1
    for node; do
        count=${node_gpu_counts[$node]}
        total_gpu_count=$((total_gpu_count + count))
        max_gpu_count=$((count > max_gpu_count ? count : max_gpu_count))
    done
    (($# == 1)) || list=$(compress_hosts "$@")
    find_partition "$@" || die "no one partition accepts a job on all of $list:" \
        "name one with --partition, or use --rolling"
    estimate_time_limit $# "$max_gpu_count"
    warn_if_over_max_time "$time_limit"
    request=(--partition="$job_partition")
    if $has_blocks; then exclude_other_nodes "$@"; else request+=(--nodelist="$list"); fi
    # A pending job whose node is drained would stay queued indefinitely. Slurm's --deadline applies
    # to the job's end time.
    request+=(--nodes=$# --exclusive --gpus="$total_gpu_count" --time="$time_limit"
        --deadline="now+$((7 * 24 * 60 + time_limit))minutes"
        ${reservation:+--reservation="$reservation"})
    [[ " ${sbatch_options[*]}" == *\ --mem* ]] || request+=(--mem=0)
}

# Waits until no job of the survey is queued, and logs each change of their states.
wait_for_jobs() {
    local listing state previous_state="" poll_deciseconds=2
    while true; do
        # squeue fails while slurmctld restarts, but the jobs persist: retry.
        if listing=$(list_jobs '%T (%r)'); then
            [[ $listing ]] || return 0
            state=$(sort <<<"${listing// (None)/}" | uniq -c |
                awk '{ $2 = tolower($2); printf "%s%s", (NR > 1 ? ", " : ""), $0 }')
            [[ $state == "$previous_state" ]] || log_message "$(date +%T) jobs: $state"
            previous_state=$state
        fi
        sleep "$((poll_deciseconds / 10)).$((poll_deciseconds % 10))"
        ((poll_deciseconds >= 150)) || poll_deciseconds=$((poll_deciseconds * 9 / 8 + 1))
    done
}
