/* The modes between two GPUs of different nodes. */
#pragma once

#include "run/network/endpoints.h"

/* Runs all rounds of net_send, net_duplex and net_latency, as far as they are planned. */
void pairs_measure_modes(struct network_stage *stage);
