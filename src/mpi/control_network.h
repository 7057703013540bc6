/* Keeps MPI's messages off the fabric under test. UCX aborts the job when a NIC that it uses dies,
 * and that is the fault which the survey must report. */
#pragma once

#include "mpi/launcher.h"

/* Names the interface for MPI's messages, or is "mpi" to keep the site's own MPI settings. */
#define CONTROL_INTERFACE_VARIABLE "BWSURVEY_CONTROL_INTERFACE"

/* Sets the variables that make Open MPI, UCX and libfabric use shared memory and TCP on the
 * management interface. Call it before MPI_Init. Spawned workers keep the original environment. */
void control_network_configure(const struct launch *launch);
