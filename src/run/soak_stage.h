/* The soak stage. Each worker sustains its load autonomously. About once a second, a step checks
 * its heartbeat and collects its new log entries. */
#pragma once

#include "run/network_stage.h"

/* On each rank: runs one step and appends the log to `report`. The first step starts the soak. */
void soak_stage_run_step(struct rank *rank, const struct step *step, struct packet *report);

/* On rank 0: runs steps until every GPU has finished its `seconds` of load or the survey is
 * stopped. `on_progress` receives the elapsed seconds before each step. */
void soak_stage_run(struct step_dispatcher dispatcher, struct series *series, double seconds,
                    void (*on_progress)(void *coordinator, double seconds));
