/* The identifier through which the ranks of an NCCL communicator find each other. */
#pragma once

/* Has the layout of ncclUniqueId. */
struct nccl_id {
    char bytes[128];
};
