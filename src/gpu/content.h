/* The expected content of a buffer as a function of the offset. Host code and kernels share this
 * definition. */
#pragma once

#include <stdint.h>
#include <string.h>

#ifdef __CUDACC__
#define CONTENT_FUNCTION static inline __host__ __device__
#else
#define CONTENT_FUNCTION static inline
#endif

enum content_kind {
    CONTENT_PATTERN,    /* every word within 16 GiB is unique, which detects address errors */
    CONTENT_COMPLEMENT, /* CONTENT_PATTERN with every bit inverted */
    CONTENT_FLOATS,     /* integer-valued floats, incremented `added` times */
    CONTENT_WORD,       /* `key` in every word */
    CONTENT_CHAIN,      /* `key` links, each holding the index of the next */
};

/* A link of a chain fills one of the GPU's cache lines. */
enum { CHAIN_LINK_WORDS = 32 };

struct content {
    enum content_kind kind;
    uint32_t key, added;
};

CONTENT_FUNCTION uint32_t content_get_word(struct content content, uint64_t index) {
    uint32_t mixed = (uint32_t)index * 0x9e3779b1U + (uint32_t)(index >> 32) + content.key;
    if (content.kind == CONTENT_PATTERN)
        return mixed;
    if (content.kind == CONTENT_COMPLEMENT)
        return ~mixed;
    if (content.kind == CONTENT_WORD)
        return content.key;
    if (content.kind == CONTENT_CHAIN)
        return (uint32_t)(index / CHAIN_LINK_WORDS + 1) % content.key;
    /* Adding 1 to a float is exact up to 2^24, and changes nothing from there. */
    uint32_t sum = (mixed >> 12) + content.added;
    float value = (float)(int32_t)(sum < 1U << 24 ? sum : 1U << 24);
    memcpy(&mixed, &value, sizeof mixed);
    return mixed;
}

/* The byte at `offset` of a buffer of `size` bytes. Up to three trailing bytes are incremented
 * bytewise. */
CONTENT_FUNCTION uint8_t content_get_byte(struct content content, uint64_t offset, uint64_t size) {
    uint32_t added = offset < size - size % 4 ? 0 : content.added;
    content.added -= added;
    return (uint8_t)((content_get_word(content, offset / 4) >> (offset % 4 * 8)) + added);
}

/* The content of the sub-buffer that starts at word `first`, valid up to the next multiple of 2^32
 * words. Not for CONTENT_CHAIN. */
CONTENT_FUNCTION struct content content_skip_words(struct content content, uint64_t first) {
    struct content pattern = {CONTENT_PATTERN, content.key, 0};
    if (content.kind != CONTENT_WORD)
        content.key = content_get_word(pattern, first);
    return content;
}

/* The result of a verification. All zero if the data was correct. */
struct mismatch {
    unsigned long long bytes;
    unsigned long long first; /* see mismatch_make_key; 0 if a second read was correct */
};

/* Encodes a mismatch as a key that is larger for lower offsets, so that atomicMax finds the first
 * one. */
CONTENT_FUNCTION unsigned long long mismatch_make_key(uint64_t offset, uint8_t expected,
                                                      uint8_t found) {
    return ~(offset << 16 | (uint64_t)expected << 8 | found);
}

/* Counts the byte if it differs. Call it with ascending offsets. */
CONTENT_FUNCTION void mismatch_add_byte(struct mismatch *mismatch, uint64_t offset,
                                        uint8_t expected, uint8_t found) {
    if (expected != found && !mismatch->bytes++)
        mismatch->first = mismatch_make_key(offset, expected, found);
}

/* Adds `partial`, which describes the bytes from `offset` on, to `*total`. */
CONTENT_FUNCTION void mismatch_merge(struct mismatch *total, struct mismatch partial,
                                     uint64_t offset) {
    unsigned long long first = partial.first ? partial.first - (offset << 16) : 0;
    total->bytes += partial.bytes;
    total->first = first > total->first ? first : total->first;
}
