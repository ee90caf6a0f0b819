// toml++ is a C++ library, so this is the one C++ file.
#include <toml++/toml.h>

#include <algorithm>
#include <string>
#include <vector>

#include <jansson.h>

extern "C" {
#include "base/document_syntax.h"
}

namespace {

// The last character of the string that starts at `at`.
const char *string_end(const char *at) {
    const char quote = *at;
    const bool is_long = at[1] == quote && at[2] == quote;
    for (at += is_long ? 3 : 1; *at; at++) {
        if (quote == '"' && *at == '\\' && at[1])
            at++;
        else if (!is_long && (*at == quote || *at == '\n'))
            return at;
        else if (at[0] == quote && at[1] == quote && at[2] == quote)
            return at + strspn(at, quote == '"' ? "\"" : "'") - 1;
    }
    return at - 1;
}

// toml++ limits nested brackets but not the parts of a key, and recurses over both.
bool has_too_deep_key(const char *text) {
    int dots = 0;
    for (const char *at = text; *at && dots <= MAX_NESTING; at++) {
        if (*at == '"' || *at == '\'')
            at = string_end(at);
        else if (*at == '#')
            at += strcspn(at, "\n") - 1;
        else
            dots = strchr("=,\n", *at) ? 0 : dots + (*at == '.');
    }
    return dots > MAX_NESTING;
}

// toml++ gives a value's position in lines and characters, and keeps no text of a number or a date.
class Source {
  public:
    explicit Source(const char *whole) : text(whole), line_starts{0} {
        for (const char *at = text;; at++) {
            if ((*at & 0xc0) != 0x80)
                offsets.push_back(static_cast<uint32_t>(at - text));
            if (*at == '\n')
                line_starts.push_back(offsets.size());
            if (!*at)
                break;
        }
    }

    std::string typed(const toml::node &node) const {
        const toml::source_position position = node.source().begin;
        const char *start = text + offsets.at(line_starts.at(position.line - 1) + position.column - 1);
        std::string word(start, strcspn(start, ",]}#\r\n"));
        return word.erase(word.find_last_not_of(" \t") + 1);
    }

  private:
    const char *text;
    std::vector<uint32_t> offsets;   // of each character, in bytes
    std::vector<size_t> line_starts; // in characters
};

struct Conversion {
    Source source;
    json_error_t *fault;
    int tables_left; // with dotted keys, two bytes make a table
};

using Member = std::pair<const char *, const toml::node *>;

// toml++ sorts a table by its keys.
std::vector<Member> in_file_order(const toml::table &table) {
    std::vector<Member> members;
    for (const auto &[key, member] : table)
        members.emplace_back(key.data(), &member);
    std::stable_sort(members.begin(), members.end(), [](const Member &a, const Member &b) {
        return a.second->source().begin < b.second->source().begin;
    });
    return members;
}

json_t *convert(const toml::node &node, int levels_left, Conversion &conversion) {
    if (const auto *flag = node.as_boolean())
        return json_boolean(flag->get());
    if (const auto *text = node.as_string())
        return text->get().find('\0') == std::string::npos
                   ? json_string_nocheck(text->get().c_str())
                   : document_refuse(conversion.fault, node.source().begin.line, HOLDS_NUL);
    if (node.is_value())
        return document_scalar(conversion.source.typed(node).c_str());
    conversion.tables_left -= node.is_table();
    if (levels_left <= 0 || conversion.tables_left < 0)
        return document_refuse(conversion.fault, 0,
                               levels_left <= 0 ? TOO_DEEP : "it has over 100,000 tables");
    json_auto_t *result = node.is_table() ? json_object() : json_array();
    bool ok = true;
    if (const auto *table = node.as_table())
        for (const auto &[key, member] : in_file_order(*table))
            ok = ok &&
                 json_object_set_new_nocheck(result, key, convert(*member, levels_left - 1, conversion)) == 0;
    else
        for (const toml::node &item : *node.as_array())
            ok = ok && json_array_append_new(result, convert(item, levels_left - 1, conversion)) == 0;
    return ok ? json_incref(result) : nullptr;
}

} // namespace

json_t *toml_to_json(const char *text, json_error_t *fault) {
    try {
        // toml++ would skip a byte order mark, and count the columns without it.
        text += strncmp(text, "\xef\xbb\xbf", 3) ? 0 : 3;
        if (has_too_deep_key(text))
            return document_refuse(fault, 0, TOO_DEEP);
        Conversion conversion{Source(text), fault, 1 + 100000}; // with the root
        return convert(toml::parse(text), MAX_NESTING, conversion);
    } catch (const toml::parse_error &error) {
        return document_refuse(fault, error.source().begin.line, error.what());
    }
}
