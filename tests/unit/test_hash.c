#include "base/hash.h"
#include "base/memory.h"

#include "tests/unit/support.h"

static Error error;

// The values are those of Python's xxhash.xxh3_128_hexdigest.
static void hashes_are_xxh3(void **state) {
    (void)state;
    HashText empty = hash_hex(hash_bytes("", 0)), abc = hash_hex(hash_bytes("abc", 3));
    assert_string_equal(empty.text, "99aa06d3014798d86001c324468d497f");
    assert_string_equal(abc.text, "06b05ab6733a618578af5f94892f3950");
    Hash parsed;
    assert_true(hash_from_hex(abc.text, &parsed) && hash_equal(parsed, hash_bytes("abc", 3)));
    assert_false(hash_equal(parsed, hash_bytes("abd", 3)));
    assert_false(hash_from_hex("06b05ab6", &parsed));
    assert_false(hash_from_hex("06b05ab6733a618578af5f94892f3950x", &parsed));
}

static void parts_and_files_hash_as_the_whole(void **state) {
    (void)state;
    Hasher *hasher = hasher_new();
    hasher_add_string(hasher, "ab");
    hasher_add_int(hasher, 258);
    assert_true(hash_equal(hasher_finish(hasher), hash_bytes("ab\0\2\1\0\0\0\0\0\0", 11)));

    enum { BYTES = 200001 };
    uint8_t *data = NEW(uint8_t, BYTES);
    for (int i = 0; i < BYTES; i++)
        data[i] = (uint8_t)(i % 251);
    put_bytes("file", data, BYTES);
    Hash hash;
    assert_ok(hash_file("file", &hash, &error));
    assert_true(hash_equal(hash, hash_bytes(data, BYTES)));
    free(data);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(hashes_are_xxh3),
                                       scratch_test(parts_and_files_hash_as_the_whole)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
