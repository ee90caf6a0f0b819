// Messages go to standard error and results to standard output, a whole line at a time, from any thread.
//
//     log_note("encoding %d images takes %s of disk", count, format_bytes(bytes).text);
//     log_result(json_pack("{s:o}", "path", json_text(path)), "%s", path);
#pragma once

#include "base/format.h"

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

// `tool` goes before each message, and must last. `json` chooses the form of results.
void log_configure(const char *tool, bool quiet, bool json);
bool log_is_quiet(void);
bool log_is_json(void);
// Silences all but log_error, in a process whose peer prints for it.
void log_mute(bool muted);
bool log_is_muted(void);

// Formats take no final newline. `quiet` silences notes only.
void log_note(const char *format, ...) __attribute__((format(printf, 1, 2)));
void log_warning(const char *format, ...) __attribute__((format(printf, 1, 2)));
void log_error(const char *message);

// One flushed line of results: `record` in JSON mode, else the text. Releases `record`; if it is NULL,
// nothing is printed in JSON mode. Strings from outside go in through json_text (base/json.h).
void log_result(json_t *record, const char *format, ...) __attribute__((format(printf, 2, 3)));
// Prints `record` in JSON mode, and nothing otherwise. Releases it.
void log_record(json_t *record);

// Flushes standard output. Gives the errno of the first write to it that failed, or 0.
int log_output_errno(void);

// For base/progress.h: a line at the foot of a terminal, which messages and results go above. "" removes it.
void log_status_line(const char *text);
// Whether standard error is a terminal that can redraw a line, and its width; 80 if it has none.
bool log_is_on_terminal(void);
int log_columns(void);
// A note in the place of the status line, for a signal handler. Only for a terminal.
void log_note_from_signal(const char *text);
