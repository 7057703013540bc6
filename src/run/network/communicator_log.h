/* What NCCL's log shows about a communicator's use of NVLink. run/nccl_log.h reads its NICs. */
#pragma once

#include "model/series.h"

/* A zeroed struct describes a communicator that has logged nothing. */
struct communicator_log {
    enum multicast multicast;
    bool has_direct_connection; /* to another GPU's memory, over NVLink or PCIe */
    bool has_staged_connection; /* through host memory or a NIC */
    bool has_imex_error;
};

/* Updates `log` from one `line` of NCCL's log. */
void communicator_log_read_line(struct communicator_log *log, const char *line);
