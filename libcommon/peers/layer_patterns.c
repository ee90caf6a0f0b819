#include "peers/layer_patterns.h"

#include "base/memory.h"

enum { BLOCKS = 100 };

static json_t *member(json_t *object, const char *key, json_t *(*create)(void)) {
    if (!json_object_get(object, key))
        json_object_set_new_nocheck(object, key, create());
    return json_object_get(object, key);
}

// The numbers of the blocks that have this value: "*", or a choice such as "@([012]|1[05])".
static char *block_choice(const char *const *values, const char *value) {
    AUTO_FREE char *choice = NULL;
    int total = 0;
    for (int tens = 0; tens < BLOCKS / 10; tens++) {
        char digits[11] = "";
        int count = 0;
        for (int units = 0; units < 10; units++)
            if (values[10 * tens + units] && !strcmp(values[10 * tens + units], value))
                digits[count++] = (char)('0' + units);
        if (count)
            string_append(&choice, "%s%.0d[%s]", choice ? "|" : "", tens, count == 10 ? "0-9" : digits);
        total += count;
    }
    return total == BLOCKS ? string_copy("*") : string_format("@(%s)", choice);
}

// `found` has, for each value and each start of a name, the endings that have the value.
static void add_block_layer(const WeightNaming *naming, const char *prefix, const char *ending,
                            LayerRule *rule, void *context, json_t *found) {
    const char *values[BLOCKS];
    for (int block = 0; block < BLOCKS; block++) {
        AUTO_FREE char *name = string_format("%s%d.%s", prefix, block, ending);
        LayerNames layer;
        values[block] = layer_find(naming, BY_DIFFUSERS_NAME, name, &layer) ? rule(context, &layer) : NULL;
    }
    for (int block = 0; block < BLOCKS; block++) {
        if (!values[block] || (block > 0 && values[block] == values[block - 1]))
            continue;
        AUTO_FREE char *blocks = block_choice(values, values[block]),
                       *start = string_format("%s%s.", prefix, blocks);
        json_t *starts = member(found, values[block], json_object);
        json_object_set_new(member(starts, start, json_object), ending, json_true());
    }
}

static void add_outer_layer(const WeightNaming *naming, const char *name, LayerRule *rule, void *context,
                            json_t *found, char **result) {
    LayerNames layer;
    const char *value = layer_find(naming, BY_DIFFUSERS_NAME, name, &layer) ? rule(context, &layer) : NULL;
    if (value && layer.role == LAYER_PATCH_CONVOLUTION) // which no pattern matches
        string_append(result, "%s%s%s%s", *result ? "," : "", name, value[0] ? "=" : "", value);
    else if (value)
        json_object_set_new(member(member(found, value, json_object), "", json_object), name, json_true());
}

static char *join_choices(json_t *starts) {
    char *choices = NULL;
    const char *start, *ending;
    json_t *endings, *unused;
    json_object_foreach(starts, start, endings) {
        AUTO_FREE char *list = NULL;
        json_object_foreach(endings, ending, unused) string_join(&list, "|", ending);
        string_append(&choices, "%s%s@(%s)", choices ? "|" : "", start, list);
    }
    return choices;
}

// One pattern for each value, so that a model may lack some of its layers.
char *layer_patterns(const Family *family, LayerRule *rule, void *context) {
    json_auto_t *found = json_object();
    char *result = NULL;
    for (const LayerGroup *group = family->naming->groups; group->rows; group++)
        for (const LayerRow *row = group->rows; row->original; row++)
            for (int i = 0; i < MAX_FUSED_PARTS && row->parts[i]; i++)
                if (group->diffusers)
                    add_block_layer(family->naming, group->diffusers, row->parts[i], rule, context, found);
                else
                    add_outer_layer(family->naming, row->parts[i], rule, context, found, &result);
    const char *value;
    json_t *starts;
    json_object_foreach(found, value, starts) {
        AUTO_FREE char *choices = join_choices(starts);
        string_append(&result, "%s^@(%s)%s%s", result ? "," : "", choices, value[0] ? "=" : "", value);
    }
    return result;
}
