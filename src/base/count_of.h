#pragma once

/* The element count of an array. `array` must not be a pointer. */
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
