/* Schedules every ordered pair of a node's GPUs, in rounds that use each GPU at most once. */
#pragma once

/* Returns 2 (n - 1) for an even `gpu_count` n and 2 n for an odd one: each matching is used once in
 * each direction. */
int pairings_count_rounds(int gpu_count);

/* Returns the slot whose memory the GPU in `slot` accesses in `round`, or -1 if that GPU is only
 * the target of its partner, or is idle. */
int pairings_get_partner(int gpu_count, int round, int slot);
