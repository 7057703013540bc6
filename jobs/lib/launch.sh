# shellcheck shell=bash disable=SC2034
# Builds the command that starts one MPI rank for each GPU of a Slurm job. Requires common.sh.

declare -A node_gpu_counts=() # by node; set by the caller
srun_options=()               # likewise: additional options, if srun is the launcher

# Prints BWSURVEY_MPI, or else the `srun --mpi` type for the program's MPI library, or else mpirun.
get_mpi_type() {
    local available_types mpi_type=pmi2
    [[ -z ${BWSURVEY_MPI-} ]] || { echo "$BWSURVEY_MPI" && return; }
    available_types=$(srun --mpi=list 2>&1) || true
    if uses_open_mpi; then
        mpi_type=pmix
    elif [[ $available_types == *cray_shasta* &&
        $(ldd -- "${program:?}") == *libmpi_@(cray|gnu|nvidia|intel|aocc|amd)* ]]; then
        mpi_type=cray_shasta
    fi
    [[ $available_types == *$mpi_type* ]] || mpi_type=mpirun
    echo "$mpi_type"
}

# build_launcher HOST_FILE NODE...: sets `launcher`, and the environment that it needs. The nodes
# are in Slurm's order. HOST_FILE is a temporary file, which must exist until the launcher has run.
build_launcher() {
    local host_file=$1 node mpi_type gpu_counts=() task_count=0 is_uniform=true slots=""
    shift
    for node; do
        gpu_counts+=("${node_gpu_counts[$node]}") slots+=,$node:${node_gpu_counts[$node]}
        ((gpu_counts[-1] == gpu_counts[0])) || is_uniform=false
        task_count=$((task_count + gpu_counts[-1]))
    done

    # srun reads these variables as options, but they describe the job's request, not this step's.
    unset "${!SLURM_NTASKS@}" "${!SLURM_GPUS_PER@}" "${!SLURM_TRES_@}" "${!SLURM_CPU_BIND@}" \
        SLURM_NPROCS SLURM_GPUS SLURM_GPU_BIND {SLURM,SRUN}_CPUS_PER_TASK SLURM_{DISTRIBUTION,EXACT}
    export SLURM_EXPORT_ENV=ALL

    # A step gets only the GPUs that it requests. It requests the total, because Slurm rejects
    # --gres for all GPUs of a node with several GPU types.
    mpi_type=$(get_mpi_type)
    if [[ $mpi_type == mpirun ]] && ! uses_open_mpi; then
        # MPICH's mpirun starts a daemon on each node in a step, and may forward this node's GPUs.
        unset CUDA_VISIBLE_DEVICES
        export HYDRA_LAUNCHER_EXTRA_ARGS=--gpus=$task_count
        launcher=(mpirun -hosts "${slots#,}" -n "$task_count")
    elif [[ $mpi_type == mpirun ]]; then
        # Open MPI's also starts its daemons in a step, and takes slot counts from Slurm's tasks.
        SLURM_TASKS_PER_NODE=$(IFS=, && echo "${gpu_counts[*]}")
        export SLURM_TASKS_PER_NODE \
            {OMPI,PRTE}_MCA_{plm_slurm_args=--gpus=$task_count,ras_base_launch_orted_on_hn=1}
        launcher=(mpirun --allow-run-as-root --bind-to none --map-by slot -n "$task_count")
    else
        # --kill-on-bad-exit sends TERM before KILL when a rank dies, so rank 0 can save the survey.
        launcher=(srun --mpi="$mpi_type" --ntasks="$task_count" --gpus="$task_count"
            --kill-on-bad-exit=1 "${srun_options[@]}")
        if $is_uniform; then
            launcher+=(--ntasks-per-node="${gpu_counts[0]}")
        else
            # --ntasks-per-gpu would spread the tasks evenly, sharing some GPUs and missing others.
            for node; do echo "$node*${node_gpu_counts[$node]}"; done >"$host_file"
            launcher+=(--distribution=arbitrary --nodelist="$host_file")
        fi
    fi
}
