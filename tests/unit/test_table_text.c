// A large table is read in blocks of 2 MiB, whose edges must not show.
#include "base/memory.h"
#include "dataset/captions/table_text.h"

#include "tests/unit/support.h"

#include <string.h>

enum { BLOCK_BYTES = 2 << 20, FILLER_BYTES = 4096 };

// Lines of letters fill the file but for `middle`, which starts `before_edge` bytes before the second block.
static void put_table(int before_edge, const char *middle) {
    int64_t start = BLOCK_BYTES - before_edge, size = WHOLE_TABLE_MAX_BYTES + 1;
    char *bytes = memset(NEW(char, size), 'x', (size_t)size);
    for (int64_t i = (start - 1) % FILLER_BYTES; i < size - 1; i += FILLER_BYTES)
        bytes[i] = '\n';
    for (int64_t i = 0; middle[i]; i++)
        bytes[start + i] = middle[i];
    put_bytes("table", bytes, size);
    free(bytes);
}

// Without the filler, and each followed by "|".
static char *read_lines(void) {
    TableText text;
    Error error;
    char *all = string_copy("");
    assert_ok(table_text_open("table", false, &text, &error));
    for (const char *line;;) {
        assert_ok(table_text_next(&text, &line, &error));
        if (!line)
            break;
        if (line[0] != 'x')
            string_append(&all, "%s|", line);
    }
    table_text_close(&text);
    return all;
}

static void a_line_end_may_cross_the_edge(void **state) {
    (void)state;
    for (int before_edge = 1; before_edge <= 10; before_edge++) {
        put_table(before_edge, "a \r\r\n\u00e9\r\rb\r\nc\n");
        assert_text(read_lines(), "a|\u00e9||b|c|");
    }
}

static void a_later_block_must_be_utf8_too(void **state) {
    (void)state;
    put_table(0, "\xe9\n");
    TableText text;
    Error error;
    assert_ok(table_text_open("table", false, &text, &error));
    for (const char *line; table_text_next(&text, &line, &error);)
        assert_non_null(line);
    assert_non_null(strstr(error.message, "must be UTF-8"));
    table_text_close(&text);
}

int main(void) {
    const struct CMUnitTest tests[] = {scratch_test(a_line_end_may_cross_the_edge),
                                       scratch_test(a_later_block_must_be_utf8_too)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
