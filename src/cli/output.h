/* Error handling of standard output, shared by every command. */
#pragma once

/* Flushes standard output. Returns `status`, or prints an error and returns EXIT_ERROR if this or
 * any earlier write failed. Each failure is reported once. */
[[nodiscard]] int output_finish(int status);
