/* The job's layout according to the launcher's environment variables, available before MPI_Init. */
#pragma once

struct launch {
    int rank, size; /* `size` is 0 if unknown */
    int local_rank;
    bool is_single_node; /* false if unknown */
    bool is_standalone;  /* no launcher: rank 0 spawns the other ranks on its node */
};

/* Recognises Open MPI, MPICH, Intel MPI, srun, and other PMI or PMIx launchers. */
struct launch launcher_read_environment(void);

/* MPICH 4's mpirun exports the Slurm variables of its own node to every rank, so all ranks would
 * use that node's name. Replaces the per-node variables by those of the rank's parent daemon. */
void launcher_correct_environment(void);
