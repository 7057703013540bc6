/* Expected content as 16-byte vectors, and the reporting of mismatches. */
#pragma once

#include "grid.cuh"

/* The content kinds of timed kernels are template arguments, which eliminates the other kinds'
 * branches. */
constexpr int ANY_KIND = -1;

template <int KIND> static __device__ uint4 get_content_vector(content spec, uint64_t index) {
    if (KIND != ANY_KIND)
        spec.kind = (content_kind)KIND;
    return make_uint4(content_get_word(spec, 4 * index), content_get_word(spec, 4 * index + 1),
                      content_get_word(spec, 4 * index + 2), content_get_word(spec, 4 * index + 3));
}

static __device__ void compare_word(mismatch *found, uint64_t offset, unsigned expected,
                                    unsigned actual) {
#pragma unroll 1
    for (; expected != actual; offset++, expected >>= 8, actual >>= 8)
        mismatch_add_byte(found, offset, (uint8_t)expected, (uint8_t)actual);
}

/* The comparison avoids atomicMax in all threads that cannot hold the first mismatch. */
static __device__ void report_mismatch(mismatch *total, mismatch found) {
    atomicAdd(&total->bytes, found.bytes);
    if (found.first > total->first)
        atomicMax(&total->first, found.first);
}

template <int KIND>
static __device__ void report_vector(mismatch *total, content spec, uint64_t index, uint4 actual) {
    uint4 expected = get_content_vector<KIND>(spec, index);
    mismatch found = {};
    compare_word(&found, 16 * index, expected.x, actual.x);
    compare_word(&found, 16 * index + 4, expected.y, actual.y);
    compare_word(&found, 16 * index + 8, expected.z, actual.z);
    compare_word(&found, 16 * index + 12, expected.w, actual.w);
    if (found.bytes)
        report_mismatch(total, found);
}
