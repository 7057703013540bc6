/* nic_loopback: transfers between two GPUs of one node through their NICs, one port at a time. */
#pragma once

#include "run/network/endpoints.h"

/* Runs the rounds of the planned mode `mode_index` on every node that has two idle endpoints. */
void loopback_measure_mode(struct network_stage *stage, size_t mode_index);
