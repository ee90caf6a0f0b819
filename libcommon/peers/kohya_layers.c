// The network_args that choose layers, or give some their own rank or rate. They speak of layers by the names
// in the makers' code, so each layer is tried in turn.
#include "adapters/targets.h"
#include "base/encoding.h"
#include "peers/kohya.h"
#include "peers/layer_patterns.h"
#include "text/pattern.h"

#include <fnmatch.h>

enum { MAX_EXPRESSIONS = 500 };

typedef struct {
    Pattern *pattern;
    const char *source, *value;
    bool is_used;
} Expression;

typedef struct {
    Expression *items;
    int64_t count;
} Expressions;

typedef struct {
    Translation *t;
    const char *adaptable; // a target for what the trainer's network looks at
    const char *kinds;     // a target for the kinds of block that train_blocks leaves
    const char *blocks;    // likewise, for the numbered blocks
    json_t *part_ranks;    // for a wildcard over kohya's names, the rank of those layers
    json_t *outer_ranks;   // the same, for layers that are adapted only if this names them
    Expressions ranks, rates, excluded, included;
} Choice;

static const char *take_argument(Translation *t, json_t *arguments, const char *name) {
    const char *text = value_text(t, json_object_get(arguments, name));
    json_object_del(arguments, name);
    return text;
}

static const char *blocks_target(Translation *t, const char *double_blocks, const char *single_blocks) {
    return translation_format(t, "@(transformer_blocks.%s|single_transformer_blocks.%s).*", double_blocks,
                              single_blocks);
}

// Returns whether some block is left out.
static bool take_block_choice(Choice *c, json_t *arguments) {
    Translation *t = c->t;
    const char *part = take_argument(t, arguments, "train_blocks"), *kinds[2], *patterns[2];
    const char *keys[] = {family_text(t, "block_indices", "train_block_indices"),
                          "train_single_block_indices"};
    if (part && name_position(part, "all|double|single") < 0)
        translation_fault(t, "train_blocks takes all|double|single, not '%.80s'; correct it", part);
    for (int i = 0; i < 2; i++) {
        const char *list = take_argument(t, arguments, keys[i]);
        bool left_out = part && !strcmp(part, i ? "double" : "single");
        if (left_out && list && strcmp(list, "all") != 0)
            translation_warn(t, "lora-target", "%s has no effect with train_blocks=%s", keys[i], part);
        kinds[i] = left_out ? "none" : "*";
        patterns[i] = block_pattern(t, keys[i], left_out ? "none" : list);
    }
    if (!strcmp(patterns[0], "*") && !strcmp(patterns[1], "*"))
        return false;
    c->kinds = blocks_target(t, kinds[0], kinds[1]);
    c->blocks = blocks_target(t, patterns[0], patterns[1]);
    return true;
}

// In one spelling, or NULL after a fault.
static const char *number_text(Translation *t, const char *name, const char *text, bool is_rank) {
    double number;
    if (text_to_real(text, &number) && number >= 0 && number <= 1e6 && (!is_rank || number == (int)number))
        return translation_format(t, "%.15g", number);
    translation_fault(t, "network_args: %s takes %s, not '%.80s'; correct it", name,
                      is_rank ? "whole numbers as ranks" : "numbers as rates", text);
    return NULL;
}

static void take_part_ranks(Choice *c, json_t *arguments) {
    Translation *t = c->t;
    const char *name;
    json_t *wildcards;
    json_object_foreach((json_t *)family_fact(t, "part_ranks"), name, wildcards) {
        json_t *given = json_object_get(arguments, name);
        size_t count = json_is_array(wildcards) ? json_array_size(wildcards) : 1;
        if (given && json_array_size(given) != count)
            translation_fault(t, "network_args: %s takes %zu rank%s; correct it", name, count,
                              count > 1 ? "s" : "");
        for (size_t i = 0; json_array_size(given) == count && i < count; i++)
            json_object_set_new(
                count > 1 ? c->outer_ranks : c->part_ranks,
                json_string_value(count > 1 ? json_array_get(wildcards, i) : wildcards),
                json_string(number_text(t, name, value_text(t, json_array_get(given, i)), true)));
        json_object_del(arguments, name);
    }
}

// As Python's re.fullmatch, or else its re.search.
static void add_expression(Translation *t, Expressions *list, const char *name, Expression expression,
                           bool is_whole) {
    // A match must not be empty here, hence the optional character.
    AUTO_FREE char *source = string_format(is_whole ? "\\A(?:%s)\\z" : "(?:%s).?", expression.source);
    Error error;
    if (list->count == MAX_EXPRESSIONS)
        translation_fault(t, "network_args: %s has over the limit of %d patterns; join some", name,
                          MAX_EXPRESSIONS);
    else if (pattern_compile(source, false, &expression.pattern, &error))
        APPEND(list->items, list->count, expression);
    else
        translation_fault(t, "network_args: %s: '%.80s': %s; correct it", name, expression.source,
                          error.message);
}

// "EXPRESSION=NUMBER,EXPRESSION=NUMBER"
static void take_pairs(Translation *t, json_t *arguments, const char *name, Expressions *list, bool is_rank) {
    const char *text = take_argument(t, arguments, name);
    AUTO_FREE char *copy = text ? string_copy(text) : NULL;
    for (char *rest = copy; rest;) {
        char *value = strsep(&rest, ","), *source = strsep(&value, "=");
        text_trim(source);
        if (!value && source[0])
            translation_fault(t, "network_args: %s takes PATTERN=NUMBER, not '%.80s'; correct it", name,
                              source);
        if (!value)
            continue;
        text_trim(value);
        Expression expression = {.source = translation_format(t, "%s", source),
                                 .value = number_text(t, name, value, is_rank)};
        if (expression.value)
            add_expression(t, list, name, expression, false);
    }
}

// Reads a Python string at `*at`, and moves past it. NULL if there is none.
static const char *python_string(Translation *t, const char **at) {
    bool is_raw = **at == 'r' || **at == 'R';
    const char *start = *at + is_raw, *end = start + 1;
    if (*start != '\'' && *start != '"')
        return NULL;
    while (*end && *end != *start)
        end += 1 + (*end == '\\' && end[1]);
    if (!*end)
        return NULL;
    *at = end + 1;
    const char *inside = translation_format(t, "%.*s", (int)(end - start - 1), start + 1);
    return is_raw ? inside : options_keep(t->options, text_replace(inside, "\\\\", "\\"));
}

// "[r'EXPRESSION', 'EXPRESSION']". Returns whether it was given.
static bool take_list(Translation *t, json_t *arguments, const char *name, Expressions *list) {
    const char *text = take_argument(t, arguments, name), *at = text, *source;
    if (!text)
        return false;
    bool is_list = *at == '[';
    at += is_list + strspn(at + is_list, " ");
    for (; is_list && (source = python_string(t, &at)); at += strspn(at, ", "))
        add_expression(t, list, name, (Expression){.source = source}, true);
    if (!is_list || strcmp(at, "]") != 0)
        translation_fault(t, "network_args: %s takes a list such as ['.*mlp.*'], not '%.80s'; correct it",
                          name, text);
    return true;
}

static void add_own_exclusion(Choice *c, const char *fact) {
    const char *source = family_text(c->t, fact, NULL);
    if (source)
        add_expression(c->t, &c->excluded, fact, (Expression){.source = source, .is_used = true}, true);
}

// The first that matches; the others that do are marked as used too.
static const Expression *find_match(const Expressions *list, const char *name) {
    const Expression *first = NULL;
    for (int64_t i = 0; i < list->count; i++) {
        Expression *expression = &list->items[i];
        Span rest = span_of(name), match;
        if ((first && expression->is_used) || !pattern_next(expression->pattern, &rest, &match))
            continue;
        expression->is_used = true;
        first = first ? first : expression;
    }
    return first;
}

static const char *find_rank(json_t *ranks, const char *name) {
    const char *wildcard;
    const json_t *rank;
    json_object_foreach(ranks, wildcard, rank) {
        if (!fnmatch(wildcard, name, 0))
            return json_string_value(rank);
    }
    return NULL;
}

static char *kohya_name(const LayerNames *layer) {
    AUTO_FREE char *joined = text_replace(layer->original, ".", "_");
    return string_format("lora_unet_%s", joined);
}

// "" for network_dim, and NULL if the layer is not adapted. A matching network_reg_dims goes before the
// blocks' numbers and the parts' ranks, as in kohya.
static const char *rank_of(const Choice *c, const LayerNames *layer) {
    const char *module = layer->parts[layer->part];
    const char *dotted = family_fact(c->t, "has_diffusers_names") ? module : layer->original;
    AUTO_FREE char *name = kohya_name(layer);
    const char *outer_rank = layer->is_in_block ? NULL : find_rank(c->outer_ranks, name);
    if (!outer_rank && (!adapter_targets_list_has(c->adaptable, module) ||
                        (c->kinds && !adapter_targets_list_has(c->kinds, module))))
        return NULL;
    bool is_included = find_match(&c->included, dotted);
    if (find_match(&c->excluded, dotted) && !is_included)
        return NULL;
    const Expression *match = find_match(&c->ranks, name);
    const char *rank = match ? match->value : outer_rank ? outer_rank : find_rank(c->part_ranks, name);
    if (!match && !outer_rank && c->blocks && !adapter_targets_list_has(c->blocks, module))
        return NULL;
    return !rank ? "" : strcmp(rank, "0") != 0 ? rank : NULL;
}

static const char *target_rule(void *choice, const LayerNames *layer) {
    return rank_of(choice, layer) ? "" : NULL;
}

static const char *rank_rule(void *choice, const LayerNames *layer) {
    const char *rank = rank_of(choice, layer);
    return rank && rank[0] ? rank : NULL;
}

static const char *rate_rule(void *context, const LayerNames *layer) {
    const Choice *c = context;
    AUTO_FREE char *name = kohya_name(layer);
    const Expression *match = rank_of(c, layer) ? find_match(&c->rates, name) : NULL;
    return match ? match->value : NULL;
}

static bool put_patterns(Choice *c, const Family *family, const char *key, LayerRule *rule) {
    AUTO_FREE char *patterns = layer_patterns(family, rule, c);
    if (patterns)
        setting_put_text(c->t, key, patterns);
    return patterns;
}

static void put_choice(Choice *c) {
    Translation *t = c->t;
    const Family *const *family = families;
    while (family[1] && strcmp((*family)->name, t->family) != 0)
        family++;
    c->adaptable = adapter_targets(*family, family_text(t, "adaptable", "ai-toolkit")).names;
    if (!put_patterns(c, *family, "lora_target", target_rule))
        translation_fault(t, "network_args leave no layer to train; correct their patterns");
    if (c->ranks.count || json_object_size(c->part_ranks) || json_object_size(c->outer_ranks))
        put_patterns(c, *family, "rank_pattern", rank_rule);
    if (c->rates.count)
        put_patterns(c, *family, "lr_pattern", rate_rule);
}

static void finish_expressions(Translation *t, Expressions *list) {
    for (int64_t i = 0; i < list->count; i++) {
        if (!list->items[i].is_used)
            translation_warn(t, "lora-target", "network_args: '%.80s' matches no layer that is trained",
                             list->items[i].source);
        pattern_free(list->items[i].pattern);
    }
    free(list->items);
}

void kohya_take_layers(Translation *t, json_t *arguments) {
    json_auto_t *part_ranks = json_object(), *outer_ranks = json_object();
    Choice *c = &(Choice){t, .part_ranks = part_ranks, .outer_ranks = outer_ranks};
    bool chooses_blocks = take_block_choice(c, arguments);
    take_part_ranks(c, arguments);
    take_pairs(t, arguments, "network_reg_dims", &c->ranks, true);
    take_pairs(t, arguments, "network_reg_lrs", &c->rates, false);
    bool excludes = take_list(t, arguments, "exclude_patterns", &c->excluded);
    bool includes = take_list(t, arguments, "include_patterns", &c->included);
    if (!excludes || setting_is_on(t, "use_lokr")) // a LoRA's list replaces it, and a LoKr's adds to it
        add_own_exclusion(c, "default_exclusion");
    add_own_exclusion(c, "fixed_exclusion");
    bool is_by_layer = excludes || includes || c->ranks.count || c->rates.count ||
                       json_object_size(part_ranks) || json_object_size(outer_ranks);
    if (is_by_layer && options_find(t->options, "lora-target"))
        put_choice(c);
    else if (chooses_blocks)
        setting_put_text(t, "lora_target", c->blocks);
    Expressions *lists[] = {&c->ranks, &c->rates, &c->excluded, &c->included};
    for (int i = 0; i < COUNT_OF(lists); i++)
        finish_expressions(t, lists[i]);
}
