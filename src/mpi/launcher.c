/* Reads the variables of mpirun (Open MPI), mpiexec (MPICH, Intel MPI) and srun. */
#include "mpi/launcher.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/environment.h"
#include "mpi/mpi_transport.h"
#include "mpi/spawn.h"

static struct launch read_variables(const char *rank, const char *size, const char *local_rank,
                                    bool is_single_node) {
    return (struct launch){.rank = environment_get_int(rank, 0),
                           .size = environment_get_int(size, 0),
                           .local_rank = environment_get_int(local_rank, 0),
                           .is_single_node = is_single_node};
}

static bool variables_are_equal(const char *first, const char *second) {
    return environment_get_int(first, 0) == environment_get_int(second, 0);
}

/* True under `srun --pty bash`: the step's only task is a shell, which started this program. */
static bool is_child_of_task(void) {
    return environment_get_int("SLURM_STEP_NUM_TASKS", 0) == 1 &&
           environment_get_int("SLURM_TASK_PID", getpid()) != getpid();
}

static struct launch detect_launcher(void) {
    int spawned_rank = environment_get_int(SPAWN_RANK_VARIABLE, 0);
    struct launch standalone = {.rank = spawned_rank,
                                .local_rank = spawned_rank,
                                .is_single_node = true,
                                .is_standalone = true};
    if (spawned_rank)
        return standalone;
    /* mpirun and mpiexec are tested before srun: in a Slurm job, their ranks inherit the Slurm
     * variables of their daemons. */
    if (getenv("OMPI_COMM_WORLD_SIZE"))
        return read_variables(
            "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK",
            variables_are_equal("OMPI_COMM_WORLD_LOCAL_SIZE", "OMPI_COMM_WORLD_SIZE"));
    if (getenv("MPI_LOCALRANKID"))
        return read_variables(getenv("PMI_RANK") ? "PMI_RANK" : "PMI_ID", "PMI_SIZE",
                              "MPI_LOCALRANKID",
                              variables_are_equal("MPI_LOCALNRANKS", "PMI_SIZE"));
    bool is_slurm_step = getenv("SLURM_STEP_NUM_TASKS");
    if (is_slurm_step && !getenv("SLURM_HET_SIZE"))
        return is_child_of_task()
                   ? standalone
                   : read_variables("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID",
                                    environment_get_int("SLURM_STEP_NUM_NODES", 0) == 1);
    /* Heterogeneous steps and other launchers may not export the rank count. */
    if (getenv("PMIX_RANK") || getenv("PMI_RANK") || is_slurm_step)
        return read_variables(getenv("PMIX_RANK") ? "PMIX_RANK" : "PMI_RANK", "PMI_SIZE",
                              "SLURM_LOCALID", false);
    return standalone;
}

struct launch launcher_read_environment(void) {
    struct launch launch = detect_launcher();
    /* Without MPI, a single task spawns its own ranks. */
    if (!mpi_is_available && launch.size == 1)
        return (struct launch){.is_single_node = true, .is_standalone = true};
    return launch;
}

void launcher_correct_environment(void) {
    static const char *const names[] = {"SLURMD_NODENAME", "SLURM_GPUS_ON_NODE"};
    char *path = string_format("/proc/%d/environ", (int)getppid()), *entry = nullptr;
    FILE *daemon_environment = getenv("MPI_LOCALRANKID") ? fopen(path, "re") : nullptr;
    free(path);
    if (!daemon_environment)
        return;
    for (size_t i = 0; i < COUNT_OF(names); i++)
        unsetenv(names[i]);
    for (size_t capacity = 0; getdelim(&entry, &capacity, '\0', daemon_environment) > 0;) {
        char *value = entry;
        const char *name = strsep(&value, "=");
        for (size_t i = 0; value && i < COUNT_OF(names); i++)
            if (strcmp(name, names[i]) == 0)
                setenv(name, value, 1);
    }
    free(entry);
    fclose(daemon_environment);
}
