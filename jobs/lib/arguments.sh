# shellcheck shell=bash disable=SC2034
# Splits the arguments of jobs/submit into its own, the survey's and sbatch's. Requires program.sh.

output="" action=submit group_size=0 force=false dry_run=false wait=false
job_name=bwsurvey

reset_options() {
    run_options=() merge_options=() check_options=() # for these bwsurvey commands
    sbatch_options=() merge_job_options=()
    # The options that define the survey, one token each, saved for --resume and --collect.
    saved_arguments=()
}

set_long_name() {
    case $1 in
    -p) name=--partition ;;
    -w) name=--nodelist ;;
    -x) name=--exclude ;;
    -C) name=--constraint ;;
    -o) name=--output ;;
    -f) name=--force ;;
    -W) name=--wait ;;
    -h) name=--help ;;
    -J) name=--job-name ;;
    -t) name=--time ;;
    -b) name=--begin ;;
    -d) name=--dependency ;;
    -H) name=--hold ;;
    *) name=${1,,} && [[ $1 == --* ]] || name=$1 ;;
    esac
}

require_value() {
    [[ $value ]] || die "$name needs a value"
}

handle_flag() {
    [[ -z $value ]] || die "$name does not expect '$value'"
    case $name in
    --help) print_usage && exit ;;
    --force) force=true ;;
    --dry-run) dry_run=true ;;
    --wait) wait=true ;;
    --rolling) ((group_size)) || group_size=1 && saved_arguments+=("$name") ;;
    esac
}

handle_run_option() {
    local argument=$name
    case $value_type in
    flag) [[ -z $value ]] || die "$name does not expect '$value'" ;;
    TEXT) argument+="=$value" ;;
    FILE) require_value && argument+="=$(realpath -ms -- "$value")" ;;
    *) require_value && argument+="=$value" ;;
    esac
    run_options+=("$argument") saved_arguments+=("$argument")
    ! command_has_option merge "$name" || merge_options+=("$argument")
    ! command_has_option check "$name" || check_options+=("$argument")
}

handle_option() {
    case $name in
    --help | --force | --dry-run | --wait | --rolling) handle_flag && return ;;
    --output) require_value && output=$value && return ;;
    --resume | --collect) action=${name#--} output=${value:-$output} && return ;;
    --partition | --constraint | --reservation) require_value &&
        printf -v "${name#--}" %s "$value" ;;
    --nodelist | --exclude)
        require_value
        [[ $value != */* ]] || value=$(realpath -ms -- "$value")
        printf -v "${name#--}" %s "$value"
        ;;
    --group)
        [[ $value =~ ^0*([1-9][0-9]{0,5})$ ]] || die "--group needs a number of nodes, not '$value'"
        group_size=${BASH_REMATCH[1]}
        ;;
    --merge-job) require_value && merge_job_options+=("$value") ;;
    --job-name) require_value && job_name=${value//,/ } ;;
    --not-surveyed) die "$name cannot be given: submit sets that attribute itself" ;;
    -[NnGcFasMD] | --nodes | --nodefile | --ntasks* | --gpus* | --gres | --tres-per-task | \
        --array | --cpus-per-task | --oversubscribe | --exclusive | --wrap | --clusters | --test-only)
        die "$name cannot be given: submit derives the job's shape from the nodes; try --help"
        ;;
    --*)
        if command_has_option run "$name"; then handle_run_option && return; fi
        sbatch_options+=("$name${value:+=$value}")
        ;;
    *) sbatch_options+=("$name$value") ;;
    esac
    if [[ $name == --* ]]; then
        saved_arguments+=("$name${value:+=$value}")
    else
        saved_arguments+=("$name$value")
    fi
}

is_multi_token_option() {
    [[ $name == --@(nodelist|exclude) ]] || { command_has_option run "$name" &&
        [[ $value_type == @(LIST|SECONDS|TIME) ]]; }
}

# submit has no operands, so a non-option argument is the value of the preceding option.
parse_arguments() {
    local name value value_type
    reset_options
    while (($#)); do
        case $1 in
        --) shift && continue ;;
        --*=*) set_long_name "${1%%=*}" && value=${1#*=} ;;
        --*) set_long_name "$1" && value="" ;;
        -?*) set_long_name "${1:0:2}" && value=${1:2} ;;
        *) die "does not expect '$1'; try --help" ;;
        esac
        shift
        if [[ -z $value && $# -gt 0 && ($1 != -* ||
            $name$1 == @(--merge-job*|--label-[^-]?*)) ]]; then
            value=$1
            shift
        fi
        # `--sizes 64 MB` and `-w a, b` arrive as several arguments.
        while [[ $# -gt 0 && $1 != -* ]] && is_multi_token_option; do
            value+=" $1"
            shift
        done
        handle_option
    done
}
