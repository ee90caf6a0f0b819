#include "engine/budget/card_names.h"

#include "base/memory.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

// A size or a socket may follow the name, as in "A100 80GB PCIe" and "A100-SXM4-40GB". A word, such as "Ti"
// or "Laptop", makes it another card.
bool card_has_driver_name(const json_t *card, const char *name) {
    const char *driver_name = json_get_string(card, "driver_name");
    const char *found = strcasestr(name, driver_name), *rest = found ? found + strlen(driver_name) : NULL;
    return rest && (!*rest || *rest == '-' || (*rest == ' ' && !isalpha((unsigned char)rest[1])));
}

typedef struct {
    char model[64]; // the words that tell cards apart, joined and in lower case: "4060ti"
    double gb;      // 0 if it gives no size
} CardName;

static bool tells_cards_apart(const char *word) {
    static const char *const common[] = {"nvidia",    "geforce",     "tesla",  "quadro",
                                         "sxm",       "sxm4",        "sxm5",   "hbm3",
                                         "blackwell", "workstation", "server", "edition"};
    for (int i = 0; i < COUNT_OF(common); i++)
        if (strcmp(word, common[i]) == 0)
            return false;
    return true;
}

static CardName parse_name(const char *text) {
    CardName name = {0};
    AUTO_FREE char *lower = string_copy(text);
    for (char *c = lower; *c; c++)
        *c = (char)tolower((unsigned char)*c);
    for (char *rest, *word = strtok_r(lower, " -_", &rest); word; word = strtok_r(NULL, " -_", &rest)) {
        const char *unit = word + strspn(word, "0123456789");
        size_t length = strlen(name.model);
        if (unit > word && (strcmp(unit, "g") == 0 || strcmp(unit, "gb") == 0))
            name.gb = strtod(word, NULL);
        else if (tells_cards_apart(word))
            (void)snprintf(name.model + length, sizeof name.model - length, "%s",
                           strncmp(word, "rtx", 3) == 0 ? word + 3 : word);
    }
    return name;
}

bool card_answers_to(const json_t *card, const char *key, const char *typed) {
    CardName name = parse_name(typed);
    bool is_model = strcmp(name.model, parse_name(key).model) == 0;
    if (name.gb == 0)
        return is_model;
    // Error correction takes up to a sixteenth of the advertised size.
    return (is_model || card_has_driver_name(card, typed)) &&
           fabs(json_get_number(card, "memory_mib") / 1024 / name.gb - 1) < 0.1;
}
