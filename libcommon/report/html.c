#include "base/files.h"
#include "base/memory.h"
#include "report/page_parts.h"

#include <ctype.h>
#include <string.h>

void html_text(FILE *out, const char *text) {
    for (; text && *text; text++) {
        const char *entity = *text == '&'   ? "&amp;"
                             : *text == '<' ? "&lt;"
                             : *text == '>' ? "&gt;"
                             : *text == '"' ? "&quot;"
                                            : NULL;
        if (entity)
            fputs(entity, out);
        else
            fputc(*text, out);
    }
}

char *url_of_path(const char *path) {
    char *url = string_copy("");
    for (const unsigned char *c = (const unsigned char *)path; *c; c++) {
        if (*c < 128 && (isalnum(*c) || strchr("/-._", *c)))
            string_append(&url, "%c", *c);
        else
            string_append(&url, "%%%02X", *c);
    }
    return url;
}

// A browser resolves ".." in the address that it was given, so links are not followed.
char *url_between(const char *from, const char *to) {
    AUTO_FREE char *start = path_absolute(from), *end = path_absolute(to), *path = string_copy("");
    string_append(&start, "/");
    string_append(&end, "/");
    size_t shared = 0;
    for (size_t i = 0; start[i] && start[i] == end[i]; i++)
        shared = start[i] == '/' ? i + 1 : shared;
    for (const char *slash = start + shared; (slash = strchr(slash, '/')); slash++)
        string_append(&path, "../");
    string_append(&path, "%s", end + shared);
    return url_of_path(path);
}
