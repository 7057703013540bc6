# shellcheck shell=bash disable=SC2004,SC2034
# Selects the nodes that jobs/submit surveys. Requires nodes.sh.

partition=${SBATCH_PARTITION-} constraint=${SBATCH_CONSTRAINT-} reservation=${SBATCH_RESERVATION-}
nodelist="" exclude=""

selected_nodes=()                       # the nodes to survey
declare -A node_gpu_counts=() node_gpu_types=() # by node
declare -A node_partitions=()     # by node: partitions that are up, space-delimited
declare -A partition_max_nodes=()        # by partition: MaxNodes
declare -A partition_nodes=()          # by partition: all of its nodes, selected or not
declare -A skip_reasons=()          # by node
declare -A planned_nodes=()           # nodes selected by earlier submissions of a rolling survey
default_partition=""

# matches_constraint FEATURES: whether a node satisfies `constraint`. Like Slurm, it evaluates
# operators from left to right.
matches_constraint() {
    local remaining=${constraint//[[:space:]]/} expression=""
    while [[ $remaining =~ ^([^[:alnum:]_]*)([[:alnum:]_][^\&|,()*]*)(.*) ]]; do
        expression+=${BASH_REMATCH[1]} remaining=${BASH_REMATCH[3]}
        if [[ ,${1,,}, == *,"${BASH_REMATCH[2],,}",* ]]; then expression+=1; else expression+=0; fi
    done
    expression="(${expression//,/"&"}$remaining)"
    while [[ $expression =~ (.*)\(([01])\)(.*) || $expression =~ (.*\()([01][\&|][01])(.*) ]]; do
        expression=${BASH_REMATCH[1]}$((BASH_REMATCH[2]))${BASH_REMATCH[3]}
    done
    [[ $expression == [01] ]] ||
        die "cannot parse --constraint '$constraint': it takes features with &, | and parentheses"
    ((expression))
}

# find_skip_reason STATE NODE: sets `skip_reason`, to an empty string if the node can be surveyed.
find_skip_reason() {
    case +$1+ in
    *+down+*) skip_reason=down ;;
    *+drain*) skip_reason=drained ;;
    *+fail*) skip_reason=failing ;;
    *+not_responding+*) skip_reason="not responding" ;;
    *+inval*) skip_reason="misconfigured" ;;
    *+future+* | *+unknown+*) skip_reason="not in service" ;;
    *+reserved+* | *+maint*) [[ $reservation ]] && skip_reason="" || skip_reason=reserved ;;
    *) skip_reason="" ;;
    esac
    # A job would power the node up, which costs money in a cloud.
    if [[ -z $skip_reason && +$1+ == *+power?(ed|ing)_down+* &&
        -z ${requested_nodes[$2]-}${planned_nodes[$2]-} ]]; then
        skip_reason="powered down"
    fi
}

# read_hosts SET TEXT: adds a host list, or as with sbatch a file of them, to an associative array.
read_hosts() {
    local -n members=$1
    local list=$2 name names
    if [[ $list == */* ]]; then
        list=$(sed '1s/^\xef\xbb\xbf//; s/#.*//' -- "$list") || die "cannot read the node list $2"
    fi
    names=$(expand_hosts "${list//[[:space:]]/,}") || true
    [[ $names || -z $2 ]] || die "'$2' names no nodes"
    while read -r name; do [[ -z $name ]] || members[$name]=1; done <<<"$names"
}

# Fills `reservation_nodes` with the nodes of the requested reservation, or else `unavailable_nodes`
# with those of all active reservations, because node states reflect them with a delay.
read_reservations() {
    local record
    while read -r record; do
        [[ $record =~ ^ReservationName=(.*)\ StartTime=.*\ Nodes=([^\ \(]+) ]] || continue
        if [[ ${BASH_REMATCH[1]} == "$reservation" ]]; then
            read_hosts reservation_nodes "${BASH_REMATCH[2]}"
        elif [[ -z $reservation && $record == *" State=ACTIVE "* ]]; then
            read_hosts unavailable_nodes "${BASH_REMATCH[2]}"
        fi
    done < <(scontrol --oneliner show reservation)
    [[ -z $reservation || ${reservation_nodes[*]-} ]] ||
        die "there is no reservation called '$reservation'"
}

# Takes the fields of a list_nodes line that has passed the filters.
select_or_skip_node() {
    local node=$1 gpus=$2 types=$3 state=$4 name=${5%\*} available=$6 sizes=$7 skip_reason
    [[ $5 != *\* ]] || default_partition=$name
    partition_max_nodes[$name]=${sizes#*-}
    find_skip_reason "$state" "$node"
    if [[ $skip_reason ]]; then
        skip_reasons[$node]=$skip_reason
    elif [[ $available == up ]]; then
        [[ ${node_gpu_counts[$node]-} ]] || selected_nodes+=("$node")
        node_gpu_counts[$node]=$gpus node_gpu_types[$node]=$types node_partitions[$node]+=" $name "
        skip_reasons[$node]=""
    elif [[ -z ${node_gpu_counts[$node]-} ]]; then
        skip_reasons[$node]="partition $name is $available"
    fi
}

select_nodes() {
    local -A requested_nodes=() excluded=() reservation_nodes=() unavailable_nodes=()
    local -A known_nodes=() known_partitions=() matches=()
    local table node gpus types state name available sizes features
    read_hosts requested_nodes "$nodelist"
    read_hosts excluded "$exclude"
    read_reservations
    partition=${partition//[[:space:]]/}
    # A hidden partition is included only if --partition names it.
    table=$(list_nodes ${partition:+--all}) || die "sinfo cannot list the nodes"
    while IFS='|' read -r node gpus types _ _ state name available sizes features; do
        [[ $node ]] || continue
        known_nodes[$node]=$gpus known_partitions[${name%\*}]=1 partition_nodes[${name%\*}]+=" $node"
        [[ $gpus != 0 && -z ${excluded[$node]-} ]] || continue
        [[ -z $nodelist || ${requested_nodes[$node]-} ]] || continue
        [[ -z $reservation || ${reservation_nodes[$node]-} ]] || continue
        [[ -z $partition || ,$partition, == *,"${name%\*}",* ]] || continue
        if [[ $constraint && -z ${matches[:$features]-} ]]; then
            matches_constraint "$features" && matches[:$features]=yes || matches[:$features]=no
        fi
        [[ ${matches[:$features]-} != no ]] || continue
        [[ -z ${unavailable_nodes[$node]-} ]] || state+=+reserved
        select_or_skip_node "$node" "$gpus" "$types" "$state" "$name" "$available" "$sizes"
    done <<<"$table"
    validate_names
}

# An unknown name is an error, and a requested node that is not selected gets a skip reason.
validate_names() {
    local name names
    IFS=, read -ra names <<<"$partition"
    for name in "${names[@]}"; do
        [[ -z $name || ${known_partitions[$name]-} ]] ||
            die "there is no partition called '$name'; there are: ${!known_partitions[*]}"
    done
    for name in "${!requested_nodes[@]}" "${!excluded[@]}"; do
        [[ ${known_nodes[$name]-} ]] || die "no partition that sinfo lists has a node called '$name'"
        if [[ ${excluded[$name]-}${node_gpu_counts[$name]-}${skip_reasons[$name]-} ]]; then
            continue
        elif ((${known_nodes[$name]})); then
            skip_reasons[$name]="outside the partition, constraint or reservation"
        else
            skip_reasons[$name]="no GPUs"
        fi
    done
}

# Prints "HOSTLIST (VALUE)" for each value in an associative array by node.
group_by_value() {
    local -n node_values=$1
    local -A groups=()
    local node value nodes
    for node in "${!node_values[@]}"; do
        [[ -z ${node_values[$node]} ]] || groups[${node_values[$node]}]+=" $node"
    done
    for value in "${!groups[@]}"; do
        read -ra nodes <<<"${groups[$value]}"
        echo "$(compress_hosts "${nodes[@]}") ($value)"
    done | sort -V
}

# Sets `job_partition` to a partition that can run one job on all the given nodes: the first in
# --partition, or else the default partition, or else any.
find_partition() {
    local candidates node
    read -ra candidates <<<"${partition//,/ } $default_partition ${node_partitions[$1]}"
    for job_partition in "${candidates[@]}"; do
        [[ ${partition_max_nodes[$job_partition]-} == infinite ]] ||
            ((${partition_max_nodes[$job_partition]-0} >= $#)) || continue
        for node; do
            [[ ${node_partitions[$node]} == *" $job_partition "* ]] || continue 2
        done
        return 0
    done
    return 1
}
