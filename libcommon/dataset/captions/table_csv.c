// Captions in CSV, as spreadsheets and people write it: any usual delimiter, and rows above the header.
#include "dataset/captions/table_rows.h"

#include "base/encoding.h"
#include "base/memory.h"
#include "base/names.h"
#include "image/format.h"

#include <csv.h>
#include <string.h>

enum { MAX_TITLE_LINES = 50, MAX_COLUMNS = 16384, MAX_ROW_BYTES = 4 << 20 };

typedef struct {
    int64_t line, columns, name_at; // `line` is 0 for none
    bool is_certain; // it has a column of captions too, or an image's name under it; a title row has neither
} Header;

typedef struct {
    CaptionTable *table;
    char delimiter;
    bool seeks_header; // and reads no rows
    Header header;
    json_t *fields; // of the row being read
    int64_t caption_at;
    int64_t line, row_line; // the one being read, and the one on which its row began
    int64_t row_bytes;
    bool ok;
    Error *error;
} Reader;

static void on_field(void *bytes, size_t size, void *context) {
    Reader *reader = context;
    if (json_array_size(reader->fields) == MAX_COLUMNS)
        return;
    AUTO_FREE char *text = memory_required(strndup(size ? bytes : "", size));
    text_trim(text);
    json_array_append_new(reader->fields, json_string_nocheck(text));
}

static const char *field(const Reader *reader, int64_t position) {
    const char *text = json_string_value(json_array_get(reader->fields, (size_t)position));
    return text ? text : "";
}

// Without the empty fields at its end.
static int64_t field_count(const Reader *reader) {
    int64_t count = (int64_t)json_array_size(reader->fields);
    while (count > 0 && !field(reader, count - 1)[0])
        count--;
    return count;
}

static void seek_header(Reader *reader) {
    Header row = {reader->row_line, field_count(reader), .name_at = -1};
    for (int64_t i = 0; i < row.columns; i++) {
        if (row.name_at < 0 ? name_is_listed(field(reader, i), TABLE_IMAGE_COLUMNS)
                            : strcasecmp(field(reader, i), "file_name") == 0)
            row.name_at = i;
        row.is_certain |= table_is_caption_column(reader->table, field(reader, i));
    }
    if (reader->header.line && image_has_picture_name(field(reader, reader->header.name_at)))
        reader->header.is_certain = true;
    else if (row.name_at >= 0 && row.columns >= 2)
        reader->header = row;
}

// A quote that is not closed takes the rows after it into its field.
static bool holds_other_rows(const char *text, char delimiter) {
    for (const char *line = text; (line = strchr(line, '\n'));) {
        size_t length = strcspn(++line, (char[]){delimiter, '\n', '\0'});
        AUTO_FREE char *start = string_format("%.*s", (int)length, line);
        if (line[length] == delimiter && image_has_picture_name(start))
            return true;
    }
    return false;
}

static bool read_row(const Reader *reader) {
    const char *name = field(reader, reader->header.name_at), *caption = field(reader, reader->caption_at);
    if (!name[0] && caption[0])
        return fail(reader->error, "it has a caption and names no image; add the name, or remove the row");
    if (!name[0] || (name[0] == '#' && !image_has_picture_name(name)) ||
        name_is_listed(name, TABLE_IMAGE_COLUMNS))
        return true;
    if (field_count(reader) > reader->header.columns)
        return fail(reader->error,
                    "it has more fields than the header; put quotes around a caption that holds '%c'",
                    reader->delimiter);
    if (holds_other_rows(caption, reader->delimiter))
        return fail(reader->error,
                    "a quote runs on into the next rows; close it, and double those inside a caption");
    return table_add_row(reader->table, name, json_array_get(reader->fields, (size_t)reader->caption_at),
                         reader->error);
}

static bool take_row(Reader *reader) {
    if (reader->seeks_header)
        seek_header(reader);
    else if (reader->row_line == reader->header.line)
        return table_choose_column(reader->fields, &reader->caption_at, reader->table, reader->error);
    else if (reader->row_line > reader->header.line)
        return read_row(reader);
    return true;
}

static void on_row(int end, void *context) {
    (void)end;
    Reader *reader = context;
    if (reader->ok && !take_row(reader))
        reader->ok = fail_within(reader->error, "line %lld", (long long)reader->row_line);
    json_array_clear(reader->fields);
    reader->row_line = reader->line + 1;
    reader->row_bytes = 0;
}

static int is_blank(unsigned char c) {
    return c == ' ';
}

static void read_all(Reader *reader, TableText *text) {
    reader->fields = json_array();
    reader->row_line = 1;
    reader->ok = true;
    struct csv_parser parser;
    csv_init(&parser, CSV_REPALL_NL);
    csv_set_delim(&parser, (unsigned char)reader->delimiter);
    csv_set_space_func(&parser, is_blank);
    csv_set_blk_size(&parser, 1 << 16);
    table_text_rewind(text);
    // A quote that is never closed would otherwise gather the rest of the file.
    while (reader->ok && reader->row_bytes <= MAX_ROW_BYTES &&
           (!reader->seeks_header || (!reader->header.is_certain && reader->line < MAX_TITLE_LINES))) {
        const char *line;
        reader->ok = table_text_next(text, &line, reader->error);
        if (!line)
            break;
        size_t length = strlen(line);
        reader->line++;
        reader->row_bytes += (int64_t)length + 1;
        if (csv_parse(&parser, line, length, on_field, on_row, reader) != length ||
            csv_parse(&parser, "\n", 1, on_field, on_row, reader) != 1)
            abort(); // without CSV_STRICT, only memory can fail
    }
    if (reader->ok && !reader->seeks_header && reader->row_line <= reader->line)
        reader->ok =
            fail(reader->error, "line %lld: a quote is %s; close it, and double those inside a caption",
                 (long long)reader->row_line,
                 reader->row_bytes > MAX_ROW_BYTES ? "not closed within the limit of 4 MiB" : "never closed");
    csv_free(&parser);
    json_decref(reader->fields);
}

static bool is_better(Header a, Header b) {
    return a.line && (!b.line || (a.is_certain != b.is_certain ? a.is_certain : a.line < b.line));
}

// The header states the delimiter. It is the first one under any delimiter, since a caption further down may
// look like a header under another.
bool table_parse_csv(TableText *text, CaptionTable *table, Error *error) {
    Reader reader = {table, .error = error};
    for (const char *delimiter = ",;\t|"; *delimiter; delimiter++) {
        Reader seeker = {table, *delimiter, .seeks_header = true, .error = error};
        read_all(&seeker, text);
        if (!seeker.ok)
            return false;
        if (is_better(seeker.header, reader.header)) {
            reader.header = seeker.header;
            reader.delimiter = *delimiter;
        }
    }
    table->unrelated = !reader.header.line;
    if (table->unrelated)
        return fail(
            error,
            "it has no header with file_name and another column; start it with the line file_name,text");
    read_all(&reader, text);
    return reader.ok;
}
