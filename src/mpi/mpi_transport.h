/* The MPI calls that start and end a job. Only mpi_transport.c includes <mpi.h>, so a build without
 * MPI replaces that one file. */
#pragma once

#include <stddef.h>

#include "mpi/transport.h"

/* False in a build without MPI. */
extern const bool mpi_is_available;
extern const struct transport mpi_transport;

/* Initialises MPI, and returns this process's `rank` and the `size` of MPI_COMM_WORLD. */
void mpi_transport_init(int *rank, int *size);
/* Concatenates `size` bytes of each rank's `local` in `all`: on rank 0, or on every rank. */
void mpi_transport_gather(const void *local, void *all, int size);
void mpi_transport_allgather(const void *local, void *all, int size);
void mpi_transport_finalize(void);
/* Makes the launcher end all ranks with `exit_status`. */
void mpi_transport_abort(int exit_status);

/* Writes the first line of the MPI library's version to `version`. It needs no initialisation. */
void mpi_transport_get_version(char *version, size_t capacity);
