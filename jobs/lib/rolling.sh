# shellcheck shell=bash disable=SC2004,SC2154
# The rolling survey of jobs/submit. Beside FILE.h5, the directory FILE.parts holds:
#   arguments     the saved options, NUL-terminated
#   nodes         the nodes required in the result
#   left-out      the skipped nodes with their reasons; not-surveyed is the summary
#   jobs          each job's ID and nodes
#   *.h5, *.log   of each job
#   done/NODE     marks a node whose survey completed. Only these nodes' results are merged

restore_arguments() {
    local previous_arguments
    [[ -f $parts_directory/arguments ]] ||
        die "$output is not a rolling survey: there is no $parts_directory/arguments"
    mapfile -d '' previous_arguments <"$parts_directory/arguments"
    parse_arguments "${previous_arguments[@]}" "$@"
}

restore_planned_nodes() {
    local node
    while read -r node; do planned_nodes[$node]=1; done <"$parts_directory/nodes"
}

# A skipped node stays skipped until it is selected, and a node that was ever selected is required
# in the result.
restore_skipped_nodes() {
    local node skip_reason
    while read -r node skip_reason; do
        [[ ${node_gpu_counts[$node]-}${skip_reasons[$node]-} ]] || skip_reasons[$node]=$skip_reason
    done <"$parts_directory/left-out"
    for node in "${!planned_nodes[@]}"; do skip_reasons[$node]=""; done
}

list_incomplete_nodes() {
    local node
    while read -r node; do [[ -e $parts_directory/done/$node ]] ||
        echo "$node"; done <"$parts_directory/nodes"
}

# Merges the existing parts. Results of incomplete nodes are discarded: they may predate a repair or
# come from an interrupted job, and must neither pass nor drain the node.
merge_parts() (
    local incomplete_nodes inputs
    shopt -s nullglob
    incomplete_nodes=$(list_incomplete_nodes)
    cd -- "$parts_directory" || return
    inputs=(*.h5)
    "$program" merge --force -o "$output" --expect-nodes=nodes \
        ${incomplete_nodes:+--discard-nodes=/dev/stdin} \
        --not-surveyed="$(<not-surveyed)" "${merge_options[@]}" -- "${inputs[@]}" \
        <<<"$incomplete_nodes" >/dev/null
)

# Sets `pending_nodes` to the selected nodes that have neither a result nor a queued job.
find_pending_nodes() {
    local -A queued_jobs=() queued=()
    local queued_job_id node nodes listing
    if [[ $action == resume && -f $parts_directory/jobs ]]; then
        listing=$(list_jobs %i) || die "squeue cannot list the jobs"
        for queued_job_id in $listing; do queued_jobs[$queued_job_id]=1; done
        while read -r queued_job_id nodes; do
            for node in ${queued_jobs[$queued_job_id]:+$nodes}; do queued[$node]=1; done
        done <"$parts_directory/jobs"
    fi
    pending_nodes=()
    for node in "${selected_nodes[@]}"; do
        [[ $action == resume && (-e $parts_directory/done/$node || ${queued[$node]-}) ]] ||
            pending_nodes+=("$node")
    done
}

write_plan() {
    if [[ $action == submit && -f $parts_directory/arguments ]]; then
        rm -rf -- "$parts_directory"
    fi
    mkdir -p -- "$parts_directory/done"
    printf '%s\0' "${saved_arguments[@]}" >"$parts_directory/arguments"
    local node
    for node in "${!skip_reasons[@]}"; do
        echo "$node ${skip_reasons[$node]}"
    done >"$parts_directory/left-out"
    printf '%s\n' "$not_surveyed" >"$parts_directory/not-surveyed"
    printf '%s\n' "${selected_nodes[@]}" >>"$parts_directory/nodes"
    sort -uV -o "$parts_directory/nodes" -- "$parts_directory/nodes"
}

submit_part() {
    local part=$parts_directory/$1-$timestamp option options=()
    request_nodes "$@"
    # Only the merge job sends mail.
    for option in "${sbatch_options[@]}"; do
        [[ $option == --mail-* ]] || options+=("$option")
    done
    submit_job "$part.log" "${request[@]}" "${options[@]}" -- "$jobs_directory/lib/part" "$part.h5" \
        "${run_options[@]}" || return 1
    $dry_run || echo "$job_id $*" >>"$parts_directory/jobs"
}

# Splits `pending_nodes` into groups, each within one partition and fabric, submits a job for each,
# and counts them in `submitted_count`.
submit_parts() {
    local -A members=()
    local node key nodes first size
    for node in "${pending_nodes[@]}"; do
        find_partition "$node" || die "no partition accepts a job on $node"
        members[$job_partition ${node_fabrics[$node]-}]+=" $node"
    done
    for key in "${!members[@]}"; do
        read -ra nodes <<<"${members[$key]}"
        size=${partition_max_nodes[${key%% *}]/infinite/$group_size}
        size=$((size < group_size ? size : group_size))
        for ((first = 0; first < ${#nodes[@]}; first += size)); do
            submit_part "${nodes[@]:first:size}" || return 1
            submitted_count=$((submitted_count + 1))
            [[ ! -t 2 ]] || $dry_run || printf 'Submitted %d jobs\r' "$submitted_count" >&2
        done
    done
}

# `singleton` delays this job until all earlier jobs of the same name have ended, in any state.
submit_merge_job() {
    local option options=() node total_gpu_count=0
    for option in "${sbatch_options[@]}"; do
        [[ $option == --@(time|deadline|begin|dependency|hold|mem)* ]] || options+=("$option")
    done
    for node in "${selected_nodes[@]}"; do
        total_gpu_count=$((total_gpu_count + node_gpu_counts[$node]))
    done
    find_partition "${selected_nodes[0]}"
    [[ $partition$reservation ]] || job_partition=${default_partition:-$job_partition}
    submit_job "$log_file" --partition="$job_partition" --nodes=1 \
        --mem=$((1024 + total_gpu_count / 2))M --time=$((10 + total_gpu_count / 2000)) \
        ${reservation:+--reservation="$reservation"} \
        "${options[@]}" "${merge_job_options[@]}" --dependency=singleton \
        -- "$jobs_directory/submit" --collect "$output"
}

plan_rolling() {
    [[ $action == resume ]] || $force || [[ ! -e $parts_directory ]] ||
        die "$parts_directory exists; --resume continues that survey, and --force restarts it"
    # A job cannot predict which of its GPUs will be outliers after the merge, so it retests all.
    run_options+=(--twice)
    find_pending_nodes
    ! $dry_run || return 0
    write_plan
    # Invalidate the old results of incomplete nodes in the output until the new ones arrive.
    [[ ! -s $output || -z $(list_incomplete_nodes) ]] || merge_parts || exit 2
}

submit_rolling() {
    local timestamp submitted_count=0 resume_command
    timestamp=$(date +%Y%m%d-%H%M%S)-$$
    resume_command=$(quote_arguments "$0" --resume "$output")
    if ! submit_parts; then
        ((submitted_count)) || [[ $action == resume ]] || rm -rf -- "$parts_directory"
        ((submitted_count)) || die "sbatch rejected the job"
        die "sbatch rejected a job after accepting $submitted_count;" \
            "queue the rest later with: $resume_command"
    fi
    submit_merge_job ||
        log_message "sbatch rejected the merge job (see --merge-job): run --collect manually"
    $dry_run && return
    log_message "Submitted $submitted_count jobs for ${#pending_nodes[@]} nodes."
    log_message "  result so far:  $(quote_arguments "$0" --collect "$output")"
    log_message "  missing nodes:  $resume_command"
}
