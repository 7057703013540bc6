/* Spawns workers and ranks with posix_spawn, and reaps the ranks. */
#include "mpi/spawn.h"

#include <errno.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "mpi/transport.h"

/* The descriptor at which a spawned rank inherits its socket. */
constexpr int SOCKET_DESCRIPTOR = 3;

static struct {
    char **arguments;
    char **environment; /* entry 0 is reserved for spawn_start_process */
    pid_t process_ids[SPAWN_RANKS_MAX];
} spawn_state;

void spawn_save_command(char **arguments) {
    size_t count = 0;
    while (environ[count])
        count++;
    spawn_state.arguments = arguments;
    spawn_state.environment = alloc_zeroed(count + 2, sizeof *environ);
    memcpy(spawn_state.environment + 1, environ, count * sizeof *environ);
}

pid_t spawn_start_process(char *variable, const posix_spawn_file_actions_t *actions) {
    pid_t process = 0;
    spawn_state.environment[0] = variable;
    errno = posix_spawn(&process, "/proc/self/exe", actions, nullptr, spawn_state.arguments,
                        spawn_state.environment);
    return errno ? 0 : process;
}

bool spawn_start_rank(int rank) {
    int sockets[2];
    if (rank >= SPAWN_RANKS_MAX || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets) != 0)
        return false;
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, sockets[1], SOCKET_DESCRIPTOR);
    char *variable = string_format(SPAWN_RANK_VARIABLE "=%d", rank);
    bool is_started = (spawn_state.process_ids[rank] = spawn_start_process(variable, &actions));
    free(variable);
    posix_spawn_file_actions_destroy(&actions);
    close(sockets[1]);
    if (is_started)
        socket_transport_connect(rank, sockets[0]);
    else
        close(sockets[0]);
    return is_started;
}

void spawn_attach_to_root(void) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    /* The process name would otherwise be "exe", after /proc/self/exe. */
    prctl(PR_SET_NAME, program_invocation_short_name);
    socket_transport_connect(0, SOCKET_DESCRIPTOR);
}

void spawn_wait_for_ranks(bool is_graceful) {
    /* A rank waits up to 5 s for its worker to release the GPU. */
    double deadline = clock_get_monotonic() + (is_graceful ? 6 : 0.5);
    for (const pid_t *rank = spawn_state.process_ids;
         rank < spawn_state.process_ids + SPAWN_RANKS_MAX; rank++)
        while (*rank && waitpid(*rank, nullptr, WNOHANG) == 0) {
            if (clock_get_monotonic() > deadline) {
                kill(*rank, SIGKILL);
                break;
            }
            clock_sleep(500e-6);
        }
}
