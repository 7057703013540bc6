/* Initialises MPI, groups the ranks by node, and finalises MPI. */
#include "mpi/world.h"

#include <math.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/alloc.h"
#include "mpi/control_network.h"
#include "mpi/mpi_transport.h"
#include "mpi/spawn.h"

constexpr unsigned FINALIZE_SECONDS = 20;

struct rank_identity {
    uint64_t node_key; /* 0 for a rank that cannot participate */
    int64_t rank;
};

static bool is_mpi_initialised;
static volatile sig_atomic_t final_exit_status;

static void handle_init_timeout(int signal_number) {
    static const char string[] = "bwsurvey: MPI did not start; a node of this job may be down\n";
    (void)signal_number;
    _exit(write(STDERR_FILENO, string, sizeof string - 1) < 0 ? EXIT_FAILURE : EXIT_ERROR);
}

static void handle_finalize_timeout(int signal_number) {
    (void)signal_number;
    _exit(final_exit_status);
}

static uint64_t hash_string(uint64_t hash, const char *string) {
    for (; *string; string++)
        hash = (hash ^ (unsigned char)*string) * 0x100000001b3;
    return hash;
}

/* The boot id distinguishes machines with the same host name. */
static uint64_t compute_node_key(const char *name) {
    char boot_id[64] = "";
    FILE *file = fopen("/proc/sys/kernel/random/boot_id", "r");
    if (file && !fgets(boot_id, sizeof boot_id, file))
        boot_id[0] = '\0';
    if (file)
        fclose(file);
    return hash_string(hash_string(0xcbf29ce484222325, name), boot_id) | 1;
}

static void start_mpi(struct world *world, const struct launch *launch) {
    control_network_configure(launch);
    /* The workers have already started. A CUDA-aware MPI would create a context on each visible
     * GPU, which uses memory and counts as another process. */
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    /* Cray MPICH aborts if this is 1 and its GTL library is not linked. */
    setenv("MPICH_GPU_SUPPORT_ENABLED", "0", 1);
    mpi_transport_init(&world->rank, &world->size);
    is_mpi_initialised = true;
}

static int compare_identities(const void *a, const void *b) {
    const struct rank_identity *x = a, *y = b;
    if (x->node_key != y->node_key)
        return x->node_key < y->node_key ? -1 : 1;
    return (x->rank > y->rank) - (x->rank < y->rank);
}

/* `identities` are sorted, so each node's ranks are adjacent, with the leader first. */
static void create_groups(struct world *world, const struct rank_identity *identities,
                          uint64_t node_key) {
    bool *is_leader = alloc_zeroed((size_t)world->size, sizeof *is_leader);
    for (int i = 0; i < world->size; i++)
        is_leader[identities[i].rank] =
            i == 0 || identities[i - 1].node_key != identities[i].node_key;
    world->node.is_root = is_leader[world->rank];
    world->leaders.is_root = world->rank == 0;
    for (int i = 0; i < world->size; i++) {
        if (identities[i].node_key == node_key &&
            (world->node.is_root || is_leader[identities[i].rank]))
            rank_group_add(&world->node, (int)identities[i].rank);
        if (is_leader[i] && world->node.is_root && (world->rank == 0 || i == 0))
            rank_group_add(&world->leaders, i);
    }
    free(is_leader);
}

static bool join_launched(struct world *world, const struct launch *launch,
                          const char node_name[NODE_NAME_MAX], double timeout,
                          const struct error *local_error, struct error *err) {
    signal(SIGALRM, handle_init_timeout);
    alarm((unsigned)fmax(600, 10 * timeout));
    if (launch->size != 1)
        start_mpi(world, launch);
    struct rank_identity *identities = alloc_zeroed((size_t)world->size, sizeof *identities);
    struct rank_identity local_identity = identities[0] =
        (struct rank_identity){local_error ? 0 : compute_node_key(node_name), world->rank};
    world->node_names = alloc_zeroed(world->rank == 0 ? (size_t)world->size : 1, NODE_NAME_MAX);
    memcpy(world->node_names, node_name, NODE_NAME_MAX);
    if (is_mpi_initialised) {
        mpi_transport_gather(node_name, world->node_names, NODE_NAME_MAX);
        mpi_transport_allgather(&local_identity, identities, sizeof local_identity);
    }
    alarm(0);
    qsort(identities, (size_t)world->size, sizeof *identities, compare_identities);
    bool has_rank_mismatch = launch->size && world->size < launch->size,
         is_joined = !has_rank_mismatch && identities[0].node_key;
    if (has_rank_mismatch && launch->rank == 0)
        error_set(err,
                  "the launcher started %d tasks, but MPI joined %d; use the mpirun of the MPI "
                  "that bwsurvey "
                  "was built with, or srun with --mpi=pmix (Open MPI) or --mpi=pmi2 (MPICH)",
                  launch->size, world->size);
    else if (!has_rank_mismatch && local_error && identities[0].rank == world->rank)
        *err = *local_error;
    if (is_joined) {
        messages_open(&mpi_transport, world->size, timeout);
        create_groups(world, identities, local_identity.node_key);
    }
    free(identities);
    return is_joined;
}

static void join_standalone(struct world *world, int rank, const char node_name[NODE_NAME_MAX],
                            double timeout) {
    world->rank = rank;
    world->can_spawn = world->node.is_root = world->leaders.is_root = rank == 0;
    world->node_names = alloc_zeroed(rank == 0 ? SPAWN_RANKS_MAX : 1, NODE_NAME_MAX);
    memcpy(world->node_names, node_name, NODE_NAME_MAX);
    messages_open(&socket_transport, SPAWN_RANKS_MAX, timeout);
    rank_group_add(&world->node, 0);
    if (rank == 0)
        rank_group_add(&world->leaders, 0);
    else
        spawn_attach_to_root();
}

bool world_join(struct world *world, const struct launch *launch,
                const char node_name[NODE_NAME_MAX], double timeout,
                const struct error *local_error, struct error *err) {
    *world = (struct world){.size = 1};
    *err = (struct error){""};
    if (!launch->is_standalone && !mpi_is_available) {
        if (launch->rank == 0)
            error_set(err, "this build of bwsurvey has no MPI, but a launcher started it; run it "
                           "once on each node without a launcher and join the files with `bwsurvey "
                           "merge`, or use a build with MPI");
        return false;
    }
    if (!launch->is_standalone)
        return join_launched(world, launch, node_name, timeout, local_error, err);
    if (local_error)
        *err = *local_error;
    else
        join_standalone(world, launch->rank, node_name, timeout);
    return !local_error;
}

void world_spawn_ranks(struct world *world, int size) {
    for (; world->can_spawn && world->size < size && spawn_start_rank(world->size); world->size++) {
        memcpy(world->node_names[world->size], world->node_names[0], NODE_NAME_MAX);
        rank_group_add(&world->node, world->size);
    }
}

void world_leave(struct world *world, bool all_responsive, bool should_abort, int exit_status) {
    fflush(nullptr);
    messages_close();
    free(world->node_names);
    rank_group_free(&world->node);
    rank_group_free(&world->leaders);
    spawn_wait_for_ranks(all_responsive);
    if (!is_mpi_initialised)
        return;
    final_exit_status = exit_status;
    signal(SIGALRM, handle_finalize_timeout);
    if (should_abort)
        alarm(FINALIZE_SECONDS);
    if (all_responsive)
        mpi_transport_finalize();
    else if (should_abort)
        mpi_transport_abort(exit_status);
}
