/* Writes and verifies the checksums of variable-length strings. */
#include "file/checksum.h"

#include <string.h>

#include "model/hash.h"

/* A heap reference is the string's length, the heap's address and the object's index. */
constexpr size_t REFERENCE_WORDS = 4;

struct string_checksum {
    uint32_t hash, reference[REFERENCE_WORDS];
};
constexpr size_t CHECKSUM_WORDS = sizeof(struct string_checksum) / sizeof(uint32_t);

/* Spaces are excluded, because the reader trims them. */
static uint32_t hash_string(const char *string) {
    uint64_t hash = HASH_INITIAL;
    for (; *string; string++)
        hash = *string == ' ' ? hash : hash_add_bytes(hash, string, 1);
    return (uint32_t)hash;
}

/* [count][REFERENCE_WORDS], which the caller frees; nullptr unless the dataset is one raw chunk. */
static uint32_t *read_references(hid_t group, const char *name, size_t count) {
    size_t size = count * REFERENCE_WORDS * sizeof(uint32_t);
    uint32_t *references = alloc_zeroed(size, 1), filters = 0;
    hid_t dataset = H5Dopen2(group, name, H5P_DEFAULT);
    hsize_t origin[H5_RANK_MAX] = {}, stored_size = 0;
    bool is_read = H5Dget_chunk_storage_size(dataset, origin, &stored_size) >= 0 &&
                   stored_size == size &&
#if H5_VERSION_GE(2, 0, 0)
                   H5Dread_chunk2(dataset, H5P_DEFAULT, origin, &filters, references, &size) >= 0;
#else
                   H5Dread_chunk(dataset, H5P_DEFAULT, origin, &filters, references) >= 0;
#endif
    H5Dclose(dataset);
    if (!is_read)
        free(references);
    return is_read ? references : nullptr;
}

void checksum_write(struct h5_writer *writer, hid_t group, const char *prefix, const char *name,
                    const char *const *strings, struct h5_axis *axis, struct h5_axis **word_axis) {
    size_t count = h5_get_axis_length(axis);
    uint32_t *references = read_references(group, name, count);
    struct string_checksum *checksums = alloc_zeroed(count, sizeof *checksums);
    for (size_t i = 0; references && i < count; i++) {
        checksums[i].hash = hash_string(strings[i]);
        memcpy(checksums[i].reference, references + i * REFERENCE_WORDS,
               sizeof checksums[i].reference);
    }
    if (!*word_axis)
        *word_axis = h5_write_index_axis(
            writer, group, h5_join_name(prefix, "checksum_word").string, CHECKSUM_WORDS);
    h5_write_variable(writer, group,
                      H5_VARIABLE(h5_join_name("checksum_", name).string, H5T_NATIVE_UINT32,
                                  references ? checksums : nullptr, axis, *word_axis));
    free(checksums);
    free(references);
}

/* The index of the first damaged string, or their count. */
static size_t find_damaged(const struct h5_group *group, const char *name,
                           const string_vector *strings, const struct string_checksum *checksums) {
    uint32_t *references = nullptr;
    size_t index = 0;
    for (; index < strings->count; index++) {
        if (hash_string(strings->items[index]) == checksums[index].hash)
            continue;
        references = references ? references : read_references(group->id, name, strings->count);
        if (!references)
            return strings->count;
        int changed_bits = 0;
        for (size_t i = 0; i < REFERENCE_WORDS; i++)
            changed_bits += __builtin_popcount(references[index * REFERENCE_WORDS + i] ^
                                               checksums[index].reference[i]);
        if (changed_bits <= 1)
            break;
    }
    free(references);
    return index;
}

bool checksum_verify(const struct h5_group *group, const char *name, const string_vector *strings,
                     struct error *err) {
    struct h5_name checksum_name = h5_join_name("checksum_", name);
    struct h5_shape shape = {2, {ANY_LENGTH, CHECKSUM_WORDS}};
    if (!h5_group_has(group, checksum_name.string))
        return true;
    if (!h5_group_read_shape(group, checksum_name.string, &shape, err))
        return false;
    if (shape.lengths[0] != strings->count)
        return true;
    struct string_checksum *checksums = alloc_zeroed(strings->count, sizeof *checksums);
    bool is_valid =
        h5_group_read(group, checksum_name.string, shape, H5T_NATIVE_UINT32, checksums, err);
    size_t index = is_valid ? find_damaged(group, name, strings, checksums) : strings->count;
    if (index < strings->count)
        is_valid = error_set(err,
                             "%s%s[%zu] is damaged: '%.80s' does not match its checksum; copy the "
                             "file again or, if the value is correct, delete %s%s",
                             group->path, name, index, strings->items[index], group->path,
                             checksum_name.string);
    free(checksums);
    return is_valid;
}
