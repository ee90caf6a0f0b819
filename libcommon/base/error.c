#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>

void error_set(Error *error, ExitStatus status, const char *format, ...) {
    // Through a copy, because an argument may be the old message.
    Error made = {status, ""};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(made.message, sizeof made.message, format, arguments);
    va_end(arguments);
    *error = made;
}

void error_prefix(Error *error, const char *format, ...) {
    char context[sizeof error->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(context, sizeof context, format, arguments);
    va_end(arguments);
    error_set(error, error->status, "%s: %s", context, error->message);
}
