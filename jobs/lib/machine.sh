# shellcheck shell=bash disable=SC2034
# Detects this machine's GPUs, and prepares a survey of them outside Slurm. Requires common.sh.

# Also true if the driver is missing or broken: that is a finding, not a reason to simulate.
has_nvidia_hardware() {
    local device
    for device in /sys/bus/pci/devices/*; do
        [[ -r $device/vendor && $(<"$device/vendor") == 0x10de ]] || continue
        [[ $(<"$device/class") != 0x03* ]] || return 0
    done
    # Jetson, WSL and some sandboxes expose no such PCI device.
    [[ -e /dev/nvidiactl || -e /dev/nvgpu || -e /dev/nvhost-gpu ]] ||
        [[ $(timeout 30 nvidia-smi -L 2>/dev/null) == *"GPU "[0-9]* ]]
}

# count_gpus LISTING: sets `gpu_count` to the number of GPUs and MIG slices that this process may
# use, at least 1. LISTING is the output of `nvidia-smi -L`. A GPU that has fallen off the bus is
# counted, so that the survey reports it as missing.
count_gpus() {
    local line devices=() has_mig=false is_last_full_gpu=false
    while read -r line; do
        if [[ $line =~ ^MIG.*UUID:\ ([^\)]+) ]]; then
            ! $is_last_full_gpu || unset 'devices[-1]'
            devices+=("${BASH_REMATCH[1]}") has_mig=true is_last_full_gpu=false
        elif [[ $line =~ ^GPU.*UUID:\ ([^\)]+) || $line =~ ^(Unable)\ to\ determine ]]; then
            devices+=("${BASH_REMATCH[1]}") is_last_full_gpu=true
        fi
    done <<<"$1"
    if [[ -v CUDA_VISIBLE_DEVICES ]]; then
        IFS=, read -ra devices <<<"$CUDA_VISIBLE_DEVICES"
    elif $has_mig; then
        CUDA_VISIBLE_DEVICES=$(IFS=, && echo "${devices[*]}")
        export CUDA_VISIBLE_DEVICES
    fi
    gpu_count=$((${#devices[@]} ? ${#devices[@]} : 1))
}

# Sets `launcher` to a command prefix that removes the variables of Slurm, PMI and PMIx.
clear_job_environment() {
    local name
    launcher=(env)
    for name in "${!SLURM_@}" "${!PMIX_@}" "${!PMI_@}"; do
        [[ $name == PMIX_MCA_* ]] || launcher+=(-u "$name")
    done
}
