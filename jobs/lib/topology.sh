# shellcheck shell=bash disable=SC2004,SC2034,SC2154
# Adapts the jobs of jobs/submit to Slurm's topology plugins. Requires selection.sh.

declare -A node_fabrics=() # by node: its block or top-level switch
has_blocks=false

read_topology() {
    local record name hosts level node
    local -A node_switch_levels=()
    [[ $(scontrol show config) != *topology/block* ]] || has_blocks=true
    while read -r record; do
        [[ $record =~ ^(Switch|Block)Name=([^ ]+).*\ Nodes=([^ \(]+) ]] || continue
        [[ ${BASH_REMATCH[1]} == Switch ]] || has_blocks=true
        name=${BASH_REMATCH[2]} hosts=${BASH_REMATCH[3]} level=0
        [[ ! $record =~ \ Level=([0-9]+) ]] || level=${BASH_REMATCH[1]}
        while read -r node; do
            ((level < ${node_switch_levels[$node]-0})) ||
                node_fabrics[$node]=$name node_switch_levels[$node]=$level
        done < <(expand_hosts "$hosts")
    done < <(scontrol show topology 2>/dev/null)
}

# Appends --exclude with the other nodes of `job_partition` to `request`: under topology/block,
# specific nodes are requested by excluding the rest.
exclude_other_nodes() {
    local other_nodes
    mapfile -t other_nodes < <(tr ' ' '\n' <<<"${partition_nodes[$job_partition]# }" |
        grep -vxFf <(printf '%s\n' "$@"))
    ((${#other_nodes[@]} == 0)) || request+=(--exclude="$(compress_hosts "${other_nodes[@]}")")
}

# Switches to a rolling survey with one job per fabric if Slurm rejects a job across all of them.
split_by_fabric_if_rejected() {
    local -A fabrics=()
    local node option options=()
    for node in "${selected_nodes[@]}"; do fabrics[:${node_fabrics[$node]-}]=1; done
    ((${#fabrics[@]} > 1)) || return 0
    for option in "${sbatch_options[@]}"; do
        [[ $option == --@(hold|dependency|begin)* ]] || options+=("$option")
    done
    request_nodes "${selected_nodes[@]}"
    ! sbatch --test-only "${request[@]}" "${options[@]}" --wrap=true &>/dev/null || return 0
    log_message "Slurm accepts no job across these ${#fabrics[@]} fabrics or blocks," \
        "so each gets its own."
    group_size=${#selected_nodes[@]} saved_arguments+=("--group=${#selected_nodes[@]}")
}
