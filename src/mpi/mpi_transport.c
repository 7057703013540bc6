/* Messages between the ranks that a launcher started. */
#include "mpi/mpi_transport.h"

#include <mpi.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"

const bool mpi_is_available = true;

static MPI_Request *get_request(struct transfer *transfer) {
    static_assert(sizeof(MPI_Request) <= sizeof transfer->request);
    return (MPI_Request *)transfer->request;
}

/* NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): is_complete completes each request */
static void start_send(struct transfer *transfer) {
    MPI_Isend(transfer->packet.bytes, (int)transfer->packet.size, MPI_BYTE, transfer->rank,
              transfer->tag, MPI_COMM_WORLD, get_request(transfer));
}
/* NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker) */

static bool start_receive(struct transfer *transfer) {
    int found = 0, size = 0;
    MPI_Message probed;
    MPI_Status status;
    MPI_Improbe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &found, &probed, &status);
    if (!found)
        return false;
    MPI_Get_count(&status, MPI_BYTE, &size);
    *transfer = (struct transfer){.rank = status.MPI_SOURCE, .tag = status.MPI_TAG};
    *get_request(transfer) = MPI_REQUEST_NULL;
    if (!size) {
        MPI_Mrecv(nullptr, 0, MPI_BYTE, &probed, MPI_STATUS_IGNORE);
        return true;
    }
    transfer->packet =
        (struct packet){alloc_zeroed((size_t)size, 1), (size_t)size, (size_t)size, 0};
    MPI_Imrecv(transfer->packet.bytes, size, MPI_BYTE, &probed, get_request(transfer));
    return true;
}

static bool is_complete(struct transfer *transfer) {
    int done = 0;
    MPI_Test(get_request(transfer), &done, MPI_STATUS_IGNORE);
    return done;
}

const struct transport mpi_transport = {start_send, start_receive, is_complete, 0};

void mpi_transport_init(int *rank, int *size) {
    int provided = 0;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, rank);
    MPI_Comm_size(MPI_COMM_WORLD, size);
}

void mpi_transport_gather(const void *local, void *all, int size) {
    MPI_Gather(local, size, MPI_BYTE, all, size, MPI_BYTE, 0, MPI_COMM_WORLD);
}

void mpi_transport_allgather(const void *local, void *all, int size) {
    MPI_Allgather(local, size, MPI_BYTE, all, size, MPI_BYTE, MPI_COMM_WORLD);
}

void mpi_transport_finalize(void) {
    MPI_Finalize();
}

void mpi_transport_abort(int exit_status) {
    MPI_Abort(MPI_COMM_WORLD, exit_status);
}

void mpi_transport_get_version(char *version, size_t capacity) {
    char description[MPI_MAX_LIBRARY_VERSION_STRING];
    int length = 0;
    MPI_Get_library_version(description, &length);
    snprintf(version, capacity, "%.*s", (int)strcspn(description, "\n"), description);
}
