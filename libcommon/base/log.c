#include "base/log.h"

#include "base/json.h"
#include "base/memory.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

static struct {
    pthread_mutex_t lock;
    const char *tool;
    bool quiet, json, muted;
    int output_errno;
    char status_line[512];
} state = {.lock = PTHREAD_MUTEX_INITIALIZER, .tool = "dit"};

void log_configure(const char *tool, bool quiet, bool json) {
    state.tool = tool;
    state.quiet = quiet;
    state.json = json;
}

bool log_is_quiet(void) {
    return state.quiet || state.muted;
}

bool log_is_json(void) {
    return state.json;
}

void log_mute(bool muted) {
    state.muted = muted;
}

bool log_is_muted(void) {
    return state.muted;
}

static void begin_line(void) {
    pthread_mutex_lock(&state.lock);
    if (state.status_line[0])
        fputs("\r\033[K", stderr);
}

static void end_line(void) {
    fputs(state.status_line, stderr);
    pthread_mutex_unlock(&state.lock);
}

void log_status_line(const char *text) {
    begin_line();
    snprintf(state.status_line, sizeof state.status_line, "%s", text);
    end_line();
}

bool log_is_on_terminal(void) {
    const char *terminal = getenv("TERM");
    return isatty(STDERR_FILENO) && !(terminal && !strcmp(terminal, "dumb"));
}

int log_columns(void) {
    struct winsize size;
    return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

void log_note_from_signal(const char *text) {
    if (log_is_quiet())
        return;
    int interrupted_errno = errno;
    const char *parts[] = {"\r\033[K", state.tool, ": ", text, "\n"};
    for (int i = 0; i < COUNT_OF(parts); i++)
        if (write(STDERR_FILENO, parts[i], strlen(parts[i])) < 0)
            break;
    errno = interrupted_errno;
}

// File names and captions must not drive the terminal. In UTF-8, the C1 controls are C2 80 to C2 9F.
static void replace_controls(char *text) {
    for (unsigned char *c = (unsigned char *)text; *c; c++) {
        if (*c == 0xc2 && c[1] >= 0x80 && c[1] <= 0x9f)
            c[0] = c[1] = '?';
        else if ((*c < ' ' && *c != '\n' && *c != '\t') || *c == 0x7f)
            *c = '?';
    }
}

// Frees `text`.
static void print_message(const char *kind, char *text) {
    replace_controls(text);
    begin_line();
    fprintf(stderr, "%s: %s%s\n", state.tool, kind, text);
    end_line();
    free(text);
}

void log_note(const char *format, ...) {
    if (log_is_quiet())
        return;
    va_list arguments;
    va_start(arguments, format);
    print_message("", string_vformat(format, arguments));
    va_end(arguments);
}

void log_warning(const char *format, ...) {
    if (state.muted)
        return;
    va_list arguments;
    va_start(arguments, format);
    print_message("warning: ", string_vformat(format, arguments));
    va_end(arguments);
}

void log_error(const char *message) {
    print_message("", string_copy(message));
}

static void flush_output(void) {
    if ((fflush(stdout) != 0 || ferror(stdout)) && !state.output_errno)
        state.output_errno = errno ? errno : EIO;
}

// Frees `text`.
static void print_result(char *text) {
    if (isatty(STDOUT_FILENO))
        replace_controls(text);
    begin_line();
    if (!state.muted)
        puts(text);
    flush_output();
    end_line();
    free(text);
}

void log_record(json_t *record) {
    if (state.json && record)
        print_result(json_to_text(record, false));
    json_decref(record);
}

void log_result(json_t *record, const char *format, ...) {
    log_record(record);
    if (state.json)
        return;
    va_list arguments;
    va_start(arguments, format);
    print_result(string_vformat(format, arguments));
    va_end(arguments);
}

int log_output_errno(void) {
    pthread_mutex_lock(&state.lock);
    flush_output();
    int result = state.output_errno;
    pthread_mutex_unlock(&state.lock);
    return result;
}
