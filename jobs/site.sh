# shellcheck shell=bash disable=SC2034
# The site configuration. Every script in this directory sources this file first, on login
# and compute nodes alike. BWSURVEY_SITE names another file to read instead.

# module load cuda openmpi hdf5 hwloc

# Defaults for sbatch:
# export SBATCH_ACCOUNT=operations

# The MPI launch method: a type from `srun --mpi=list`, or mpirun. Unset, it is pmix for Open
# MPI, cray_shasta for Cray MPICH and pmi2 for other MPICH builds, if srun offers that type.
# BWSURVEY_MPI=mpirun

# The network interface for MPI's control messages, or `mpi` to keep the MPI library's own choice.
# Unset, it is the interface of the default route.
# export BWSURVEY_CONTROL_INTERFACE=eth0

# Options for healthcheck, because Slurm passes no arguments to an Epilog or a HealthCheckProgram:
# healthcheck_options=(--baseline /shared/surveys/accepted.h5 --drain)

# Options for every user's preflight:
# preflight_options=(--baseline /shared/surveys/accepted.h5)
