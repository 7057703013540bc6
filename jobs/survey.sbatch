#!/usr/bin/env bash
#SBATCH --job-name=bwsurvey
#SBATCH --exclusive
#SBATCH --gres=gpu:1
#SBATCH --mem=0
#SBATCH --time=10
#SBATCH --no-requeue
#
# Surveys every GPU of the job's nodes. Copy it, change it, and submit it yourself:
#
#   sbatch --partition=gpu --nodes=4 survey.sbatch --profile quick -o survey.h5
#
# Its arguments go to `bwsurvey run`. --gres=gpu:1 only keeps out nodes without a GPU: --exclusive
# gives the job all that a node has. It also runs as a plain command inside `salloc --exclusive`.
# `bwsurvey estimate` says what --time a larger job or a longer profile needs.
set -euo pipefail

# A copy must locate bwsurvey's jobs directory: set BWSURVEY_JOBS if none of these paths is it.
for jobs_directory in "${BWSURVEY_JOBS-}" "$(dirname -- "$0")" "${SLURM_SUBMIT_DIR-}"/{jobs,.} \
    "$(dirname -- "$(command -v bwsurvey)")/../share/bwsurvey/jobs" ""; do
    [[ ! -f $jobs_directory/lib/nodes.awk ]] || break
done
: "${jobs_directory:?not found: set BWSURVEY_JOBS to the directory that contains submit}"
source "$jobs_directory/lib/common.sh"
source "$jobs_directory/lib/nodes.sh"
source "$jobs_directory/lib/launch.sh"
load_site_config
find_program
[[ ${SLURM_JOB_NODELIST-} ]] ||
    die "runs inside a job: start it with sbatch, or use $jobs_directory/submit"

# The job has whole nodes, so each has as many GPUs as its GRES.
table=$(list_nodes --all --nodes="$SLURM_JOB_NODELIST")
while IFS='|' read -r node gpu_count _ _ cpu_count _; do
    node_gpu_counts[$node]=$gpu_count
    ((gpu_count <= cpu_count)) || srun_options=(--overcommit)
done <<<"$table"
mapfile -t nodes < <(expand_hosts "$SLURM_JOB_NODELIST")
for node in "${nodes[@]}"; do
    ((${node_gpu_counts[$node]-0} > 0)) || die "$node has no GPUs"
done

host_file=$(mktemp)
trap 'rm -f -- "$host_file"' EXIT
# bwsurvey binds each rank next to its GPU, so the launcher must not.
srun_options+=(--cpu-bind=none)
build_launcher "$host_file" "${nodes[@]}"

# On scancel or at the time limit, wait until the survey has written its file.
trap : TERM
launcher+=("$program" run "$@")
log_message "$(quote_arguments "${launcher[@]}")"
"${launcher[@]}"
