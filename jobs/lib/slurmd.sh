# shellcheck shell=bash
# Locates Slurm from a compute node. slurmd sets no PATH for its scripts, and no SLURM_CONF for a
# health check, so both are read from the slurmd process. Requires common.sh.

# Sets `slurmd_proc` to the /proc directory of this node's slurmd, or to an empty string.
find_slurmd() {
    local comm
    slurmd_proc=""
    while read -r comm; do
        # A container host, or a machine that emulates several nodes, runs other slurmd processes.
        [[ ! ${comm%/*}/ns/uts -ef /proc/self/ns/uts ]] || slurmd_proc=${comm%/*}
    done < <(grep -slx 'slurmd' /proc/[0-9]*/comm)
}

# Exports SLURM_CONF from slurmd's environment or its -f option, if present.
export_slurmd_config() {
    local argument arguments previous_argument=""
    mapfile -d '' arguments < <(cat -- "$slurmd_proc"/{environ,cmdline} 2>/dev/null)
    for argument in "${arguments[@]}"; do
        [[ $argument != SLURM_CONF=* ]] || export SLURM_CONF=${argument#*=}
        [[ $argument != -f/* ]] || export SLURM_CONF=${argument#-f}
        [[ $previous_argument != -f ]] || export SLURM_CONF=$argument
        previous_argument=$argument
    done
}

# Puts Slurm's commands on the PATH. Returns 1 on a node without Slurm, and exits if the node runs
# Slurm but the commands are not found.
find_slurm() {
    local slurmd_proc slurmd_path
    find_slurmd
    if [[ $slurmd_proc ]]; then
        slurmd_path=$(readlink -- "$slurmd_proc/exe")
        has_command sinfo || PATH+=:${slurmd_path%/*}/../bin:${slurmd_path%/*}
        [[ ${SLURM_CONF-} ]] || export_slurmd_config
    fi
    ! { has_command sinfo && has_command scontrol; } || return 0
    [[ -z $slurmd_proc${SLURMD_NODENAME-}${SLURM_SCRIPT_CONTEXT-} ]] ||
        die "cannot find sinfo and scontrol: add their directory to PATH in ${site_file:?}"
    return 1
}

# Whether this process is in a job step's cgroup, as an epilog is with PrologFlags=RunInJob.
is_inside_job() {
    grep -qs '/step_' /proc/self/cgroup
}
