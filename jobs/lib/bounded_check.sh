# shellcheck shell=bash disable=SC2034,SC2154
# Shared by healthcheck and preflight, which finish within `time_limit` seconds and print one line.
# Requires program.sh and `temp_directory`.

# forward_run_option OPTION [VALUE]...: appends an option of `bwsurvey run` to `run_options`, with
# VALUE unless it is a flag. Sets `value_type`.
forward_run_option() {
    command_has_option run "${1,,}" || die "unknown option '$1'; try --help"
    if [[ $value_type == flag ]]; then run_options+=("$1"); else run_options+=("$1=${2-}"); fi
}

validate_time_limit() {
    [[ ${time_limit%s} =~ ^[1-9][0-9]{0,4}$ ]] ||
        die "--limit needs whole seconds, not '$time_limit'"
    time_limit=${time_limit%s}
}

# run_with_timeout SECONDS COMMAND...: sets `command_output`; the status is 124 or 137 on timeout.
# Output goes through a file, because a process blocked in the driver survives SIGKILL and would
# hold a pipe open.
run_with_timeout() {
    local status
    { timeout --kill-after=2 "$(($1 > 0 ? $1 : 1))" "${@:2}" </dev/null >"$temp_directory/stdout" \
        2>"$temp_directory/stderr" 9<&-; } 2>/dev/null
    status=$?
    command_output=$(<"$temp_directory/stdout")
    return "$status"
}

is_timeout_status() {
    (($1 == 124 || $1 == 137))
}

get_first_error() {
    grep -m 1 '[[:alpha:]]' "$temp_directory/stderr" | sed 's/^bwsurvey: //'
}

# A baseline that is missing, or on a hung file system, disables only the baseline comparison.
add_baseline_if_readable() {
    [[ $baseline ]] || return 0
    if run_with_timeout $((time_limit / 9 + 1)) "$program" estimate --baseline="$baseline"; then
        run_options+=(--baseline="$baseline")
    else
        message_suffix=$(get_first_error)
        message_suffix=" (not compared with the baseline $baseline: ${message_suffix:-timed out})"
    fi
}
