# shellcheck shell=bash
# Queries of Slurm's nodes, and host list conversion. Requires common.sh.

# These would change what sinfo and squeue list.
unset "${!SINFO_@}" "${!SQUEUE_@}"

# Prints a line for each node and partition, with the fields that nodes.awk names.
# Arguments go to sinfo.
list_nodes() {
    local fields=NodeList:0\|,Gres:0\|,GresUsed:0\|,CPUs:0\|,StateComplete:0\|,Partition:0\|
    sinfo --noheader --Node --exact --Format="$fields,Available:0|,Size:0|,features_act:0|" "$@" |
        count_gres
}

# Filters lines of "NAME|GRES|..." through nodes.awk, whose second output field is the GPU count.
count_gres() {
    awk -F '|' -v OFS='|' -f "${jobs_directory:?}/lib/nodes.awk"
}

# Prints the names in a host list, one to a line.
expand_hosts() {
    [[ -z $1 ]] || scontrol show hostnames -- "$1"
}

# Prints the names given as one host list.
compress_hosts() {
    printf '%s\n' "$@" | scontrol show hostlistsorted /dev/stdin
}

# list_verdict_nodes FILE --hostlist|--resurvey: prints those nodes of the verdict, one per line.
list_verdict_nodes() {
    local hosts
    hosts=$("${program:?}" check "$2" -- "$1") || (($? == 1)) || return 2
    expand_hosts "$hosts"
}
