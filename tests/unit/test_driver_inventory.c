/* The driver's GPU inventory, on a mock /proc and /dev. */
#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "placement/driver_inventory.h"
#include "unit/check.h"

static char root[] = "/tmp/bwsurvey-inventory-XXXXXX";

static void run_shell_command(const char *script) {
    char *command = string_format("cd %s && %s", root, script);
    CHECK(system(command) == 0); /* NOLINT(bugprone-command-processor) */
    free(command);
}

static bool has_counts(int installed, int reachable) {
    struct driver_inventory inventory = driver_inventory_count_gpus(root);
    return inventory.installed == installed && inventory.reachable == reachable;
}

int main(void) {
    CHECK(mkdtemp(root) && has_counts(0, 0));
    run_shell_command("mkdir -p dev/nvidia-caps proc/driver/nvidia/gpus/0000:18:00.0 "
                      "proc/driver/nvidia/gpus/0000:2a:00.0");
    run_shell_command("touch dev/nvidiactl dev/nvidia-uvm dev/nvidia10");
    CHECK(has_counts(2, 1));
    /* The device file of a GPU that has fallen off the bus remains. */
    run_shell_command("touch dev/nvidia0 dev/nvidia1");
    CHECK(has_counts(2, 2));
    run_shell_command("rm -r dev proc && rmdir \"$PWD\"");
    return check_report_results();
}
