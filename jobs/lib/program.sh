# shellcheck shell=bash
# Looks up the options of bwsurvey's commands, so that scripts can forward them without hard-coding
# them. Requires common.sh.

declare -A option_value_types=() # by "COMMAND OPTION": the value type, or "flag"

# command_has_option COMMAND OPTION: also sets `value_type`, for example to FILE.
command_has_option() {
    local option listing
    if [[ -z ${option_value_types[$1]-} ]]; then
        [[ ${program-} ]] || find_program
        listing=$("$program" "$1" --list-options 2>&1) || die "cannot run $program: $listing"
        option_value_types[$1]=listed
        while read -r option value_type; do
            option_value_types[$1 $option]=${value_type:-flag}
        done <<<"$listing"
    fi
    value_type=${option_value_types[$1 $2]-}
    [[ $value_type ]]
}
