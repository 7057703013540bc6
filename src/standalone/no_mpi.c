/* Replaces mpi/mpi_transport.c in the standalone build. world_join() tests `mpi_is_available`
 * first, so a call of any function here that needs MPI is a bug. */
#include <stdio.h>
#include <stdlib.h>

#include "mpi/mpi_transport.h"

const bool mpi_is_available = false;
const struct transport mpi_transport = {};

void mpi_transport_init(int *, int *) {
    abort();
}

void mpi_transport_gather(const void *, void *, int) {
    abort();
}

void mpi_transport_allgather(const void *, void *, int) {
    abort();
}

void mpi_transport_finalize(void) {
    abort();
}

void mpi_transport_abort(int) {
    abort();
}

void mpi_transport_get_version(char *version, size_t capacity) {
    snprintf(version, capacity, "none");
}
