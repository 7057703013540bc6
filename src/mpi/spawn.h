/* Runs this program again, with the same arguments: as an NCCL worker or, when there is no
 * launcher, as another rank. A spawned rank gets its number in a variable and a socket to rank 0.
 */
#pragma once

#include <spawn.h>

#define SPAWN_RANK_VARIABLE "BWSURVEY_OWN_RANK"
constexpr int SPAWN_RANKS_MAX = 256;

/* Saves `arguments` and the environment for later spawns. Call it before any setenv. */
void spawn_save_command(char **arguments);

/* Spawns `rank` from rank 0. Returns false if the process or its socket cannot be created. */
[[nodiscard]] bool spawn_start_rank(int rank);

/* Connects a spawned rank to rank 0, and makes it exit when rank 0 does. */
void spawn_attach_to_root(void);

/* Waits on rank 0 for the spawned ranks, and kills those that remain after 6 s or, unless
 * `is_graceful`, after 0.5 s. */
void spawn_wait_for_ranks(bool is_graceful);

/* Spawns the saved command with the additional `variable`, such as "NAME=1". `actions` may be
 * nullptr. Returns the process id, or 0 with errno set. */
[[nodiscard]] pid_t spawn_start_process(char *variable, const posix_spawn_file_actions_t *actions);
