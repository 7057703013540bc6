/* Pairs GPUs by the circle method of round-robin tournaments. */
#include "run/pairings.h"

/* An odd number of GPUs form a circle, and each matching reflects it about one of them, the axis.
 * The axis is paired with the GPU outside the circle, if `gpu_count` is even. */
static int count_circle_positions(int gpu_count) {
    return gpu_count - 1 + gpu_count % 2;
}

int pairings_count_rounds(int gpu_count) {
    return gpu_count < 2 ? 0 : 2 * count_circle_positions(gpu_count);
}

int pairings_get_partner(int gpu_count, int round, int slot) {
    int circle_size = count_circle_positions(gpu_count), axis = round / 2;
    int partner = slot == circle_size ? axis
                  : slot == axis      ? circle_size
                                      : (2 * axis - slot + circle_size) % circle_size;
    return partner < gpu_count && (slot < partner) == (round % 2 == 0) ? partner : -1;
}
