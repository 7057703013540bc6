/* Tests that interrupt a job wait for its first saved result. The checkpoint interval grows with
 * the time that a save takes, so on a loaded machine the job could end first. While
 * BWSURVEY_SIM_PACE_UNTIL holds the job back, every change is therefore saved at once. */
#include <stdlib.h>
#include <unistd.h>

#include "run/checkpoint.h"
#include "sim.h"

WRAP(checkpoint_save_if_due);

void __wrap_checkpoint_save_if_due(struct checkpoint *checkpoint) {
    const char *release_path = getenv("BWSURVEY_SIM_PACE_UNTIL");
    if (release_path && access(release_path, F_OK) != 0 && checkpoint->changed)
        checkpoint_save(checkpoint);
    else
        __real_checkpoint_save_if_due(checkpoint);
}
