#!/usr/bin/env bash
# Usage: boot.sh DIRECTORY CGROUP NODE:HOSTNAME:GPUS...
#
# The first process of a test cluster. It must start in PID, network, mount and UTS namespaces of
# its own, which become the login node; when it ends, so does all that it started. DIRECTORY holds
# slurm.conf. CGROUP is a directory in the devices hierarchy, or empty for no ConstrainDevices.
set -euo pipefail
(($$ == 1)) || { echo "boot.sh: must be the first process of a PID namespace" >&2 && exit 2; }
directory=$1 cgroup=$2
shift 2
export SLURM_CONF=$directory/slurm.conf

# join_cluster NODE HOSTNAME GPU_COUNT ADDRESS_INDEX: runs in the node's new namespaces.
join_cluster() {
    hostname "$2"
    ip link set lo up
    ip link add eth0 type veth peer name "port$4" netns 1
    ip address add "10.213.0.$4/24" dev eth0
    ip link set eth0 up
    nsenter --target 1 --net ip link set "port$4" master switch up
    mount -t tmpfs tmpfs /dev/shm
    mount -t tmpfs tmpfs "$directory/dev"
    # Major number 60 is reserved for experimental use, so no driver backs these device files.
    for ((gpu = 0; gpu < $3; gpu++)); do mknod -m 666 "$directory/dev/gpu$gpu" c 60 "$gpu"; done
    mkdir -p "$directory/$1"/{spool,tmp,cgroup/devices}
    if [[ $cgroup ]]; then
        mkdir "$cgroup/$1"
        echo "$BASHPID" >"$cgroup/$1/cgroup.procs"
        mount --bind "$cgroup/$1" "$directory/$1/cgroup/devices"
    fi
    # Expose only this node's cgroup subtree to Slurm.
    mount -t tmpfs tmpfs /sys/fs/cgroup
    mkdir /sys/fs/cgroup/devices
    mount --bind "$directory/$1/cgroup/devices" /sys/fs/cgroup/devices
    exec slurmd -D -N "$1"
}
export -f join_cluster
export directory cgroup

hostname login
ip link set lo up
ip link add switch type bridge
ip address add 10.213.0.1/24 dev switch
ip link set switch up
mount -t tmpfs tmpfs /dev/shm

printf '%s\n' "127.0.0.1 localhost" "10.213.0.1 login" >"$directory/hosts"
address_index=1
for node; do
    IFS=: read -r name host _ <<<"$node"
    echo "10.213.0.$((++address_index)) $host $name" >>"$directory/hosts"
done
mount --bind "$directory/hosts" /etc/hosts
printf '%s: files\n' hosts passwd group >"$directory/nsswitch.conf"
mount --bind "$directory/nsswitch.conf" /etc/nsswitch.conf

mkdir "$directory"/{dev,state}
(umask 077 && head -c 128 /dev/urandom >"$directory/munge.key")
munged --force --key-file="$directory/munge.key" --socket="$directory/munge" \
    --pid-file="$directory/munge.pid" --seed-file="$directory/munge.seed" --log-file="$directory/munge.log"
slurmctld -D &
until scontrol ping &>/dev/null; do sleep 0.05; done

address_index=1
for node; do
    IFS=: read -r name host gpus <<<"$node"
    address_index=$((address_index + 1))
    unshare --net --uts --mount bash -ec 'join_cluster "$@"' join_cluster "$name" "$host" "$gpus" "$address_index" &
done
# The tests hold the write end of standard input, so the cluster stops when they exit.
read -r || true
