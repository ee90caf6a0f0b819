#include "base/names.h"

#include "base/memory.h"

enum { MAX_NAME_LENGTH = 64 };

static bool same_letter(char a, char b) {
    return (a == '_' ? '-' : a) == (b == '_' ? '-' : b);
}

// The name after the first in "a|b|c", or NULL.
static const char *next_name(const char *names) {
    const char *bar = strchr(names, '|');
    return bar ? bar + 1 : NULL;
}

int name_position(const char *name, const char *names) {
    for (int position = 0; names && name[0]; position++) {
        const char *rest = name;
        for (; *names && *names != '|'; names++)
            rest = rest && same_letter(*rest, *names) ? rest + 1 : NULL;
        if (rest && !*rest)
            return position;
        names = *names ? names + 1 : NULL;
    }
    return -1;
}

bool name_is_listed(const char *name, const char *names) {
    for (size_t length = strlen(name); names; names = next_name(names))
        if (strncasecmp(name, names, length) == 0 && strcspn(names, "|") == length)
            return true;
    return false;
}

static int64_t edit_distance(const char *name, const char *other, int other_length) {
    int64_t row[MAX_NAME_LENGTH + 1];
    for (int j = 0; j <= other_length; j++)
        row[j] = j;
    for (; *name; name++) {
        int64_t diagonal = row[0]++;
        for (int j = 1; j <= other_length; j++) {
            int64_t replaced = diagonal + !same_letter(*name, other[j - 1]);
            diagonal = row[j];
            row[j] = min_i64(replaced, min_i64(row[j], row[j - 1]) + 1);
        }
    }
    return row[other_length];
}

char *nearest_name(const char *name, const char *names) {
    const char *nearest = NULL;
    int64_t typed = (int64_t)strlen(name), least = INT64_MAX;
    for (; names && typed <= MAX_NAME_LENGTH; names = next_name(names)) {
        int length = (int)min_i64((int64_t)strcspn(names, "|"), MAX_NAME_LENGTH);
        int64_t distance = edit_distance(name, names, length);
        // A name with words left out (batch-size for train-batch-size) is nearer than its length suggests,
        // provided that its first word is there whole.
        if (typed >= 4 && distance == length - typed &&
            memmem(names, (size_t)length, name, strcspn(name, "-_")))
            distance = min_i64(distance, 2);
        if (distance < least && distance < typed && distance <= max_i64(2, typed / 3)) {
            nearest = names;
            least = distance;
        }
    }
    return nearest ? string_prefix(nearest, strcspn(nearest, "|")) : NULL;
}
