/* `bwsurvey modes`. */
#include "cli/commands.h"

#include "base/string_util.h"

int command_modes(const struct options *options) {
    (void)options;
    printf("%-26s %-5s %-7s %s\n", "mode", "quick", "size", "what is timed");
    for (const struct mode *mode = modes; mode < modes + mode_count; mode++)
        printf("%-26s %-5s %-7s %s\n", mode->name, mode->flags & MODE_QUICK ? "yes" : "",
               string_format_bytes(mode_get_full_size(mode)).string, mode->summary);
    return EXIT_PASSED;
}
