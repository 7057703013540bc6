/* usage: replay_nccl_log SYSFS_ROOT <LOG
 *
 * Passes an NCCL log through the product's parser, reads the NICs that it names from the /sys below
 * SYSFS_ROOT, and prints the result as one JSON object. */
#include <math.h>
#include <stdlib.h>

#include "gpu/nic.h"
#include "gpu/system.h"
#include "print/json.h"
#include "run/nccl_log.h"

static void print_path(const struct network_path *path, const struct nccl_log *log) {
    struct json json = {.out = stdout};
    double total_rate = path->nic_count ? 0 : NAN, down_count = total_rate;
    json_open(&json, nullptr, '{');
    json_open(&json, "nics", '[');
    for (const struct nic *nic = path->nics; nic < path->nics + path->nic_count; nic++) {
        json_write_string(&json, nullptr, nic->name);
        total_rate += nic->rate;
        down_count += nic->link_down_count < 0 ? NAN : (double)nic->link_down_count;
    }
    json_close(&json, ']');
    json_write_string(&json, "transport", net_transport_names[path->transport]);
    json_write_number(&json, "gpudirect", path->gpudirect);
    json_write_bool(&json, "over_nvlink", log->over_nvlink);
    json_write_number(&json, "total_rate_gbit", total_rate);
    json_write_number(&json, "rdma_port_count", path->infiniband + path->roce_port_count);
    json_write_number(&json, "link_down_count", down_count);
    json_close(&json, '}');
    putchar('\n');
}

int main(int argc, char **argv) {
    static struct nccl_log log;
    static struct nic_counters initial[NICS_MAX];
    char *root = argc == 2 ? realpath(argv[1], nullptr) : nullptr, *line = nullptr;
    if (!root) {
        fputs("usage: replay_nccl_log SYSFS_ROOT <LOG, where SYSFS_ROOT is a directory\n", stderr);
        return EXIT_ERROR;
    }
    system_set_root(strcmp(root, "/") == 0 ? "" : root);
    struct network_path path = gpu_record_make_unknown().network;
    for (size_t capacity = 0; getline(&line, &capacity, stdin) >= 0;)
        nccl_log_read_line(&log, line, &path);
    nic_read_network_path(&path, initial);
    print_path(&path, &log);
    free(line);
    free(root);
    return EXIT_PASSED;
}
