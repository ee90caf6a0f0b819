#include "models/layer_names.h"

#include "base/memory.h"

#include <stdio.h>
#include <string.h>

typedef enum { PLAIN, MODULATION, SCALE } Kind;

// Tables end with a zeroed row. Of two rows with the same parts, the first is the one that is written.
typedef struct {
    const char *original, *parts[MAX_FUSED_PARTS];
    Kind kind;
} Row;

#define IMAGE_QKV "attn.to_q", "attn.to_k", "attn.to_v"
#define TEXT_QKV "attn.add_q_proj", "attn.add_k_proj", "attn.add_v_proj"
#define EMBEDDER(name, layer) "time_text_embed." name "_embedder.linear_" layer

static const Row flux_ends[] = {{"img_in", {"x_embedder"}, PLAIN},
                                {"txt_in", {"context_embedder"}, PLAIN},
                                {"time_in.in_layer", {EMBEDDER("timestep", "1")}, PLAIN},
                                {"time_in.out_layer", {EMBEDDER("timestep", "2")}, PLAIN},
                                {"guidance_in.in_layer", {EMBEDDER("guidance", "1")}, PLAIN},
                                {"guidance_in.out_layer", {EMBEDDER("guidance", "2")}, PLAIN},
                                {"vector_in.in_layer", {EMBEDDER("text", "1")}, PLAIN},
                                {"vector_in.out_layer", {EMBEDDER("text", "2")}, PLAIN},
                                {"final_layer.adaLN_modulation.1", {"norm_out.linear"}, MODULATION},
                                {"final_layer.linear", {"proj_out"}, PLAIN},
                                {0}};

static const Row flux_double[] = {{"img_mod.lin", {"norm1.linear"}, MODULATION},
                                  {"img_attn.qkv", {IMAGE_QKV}, PLAIN},
                                  {"img_attn.norm.query_norm", {"attn.norm_q"}, SCALE},
                                  {"img_attn.norm.key_norm", {"attn.norm_k"}, SCALE},
                                  {"img_attn.proj", {"attn.to_out.0"}, PLAIN},
                                  {"img_mlp.0", {"ff.net.0.proj"}, PLAIN},
                                  {"img_mlp.2", {"ff.net.2"}, PLAIN},
                                  {"txt_mod.lin", {"norm1_context.linear"}, MODULATION},
                                  {"txt_attn.qkv", {TEXT_QKV}, PLAIN},
                                  {"txt_attn.norm.query_norm", {"attn.norm_added_q"}, SCALE},
                                  {"txt_attn.norm.key_norm", {"attn.norm_added_k"}, SCALE},
                                  {"txt_attn.proj", {"attn.to_add_out"}, PLAIN},
                                  {"txt_mlp.0", {"ff_context.net.0.proj"}, PLAIN},
                                  {"txt_mlp.2", {"ff_context.net.2"}, PLAIN},
                                  {"processor.qkv_lora1", {IMAGE_QKV}, PLAIN},
                                  {"processor.proj_lora1", {"attn.to_out.0"}, PLAIN},
                                  {"processor.qkv_lora2", {TEXT_QKV}, PLAIN},
                                  {"processor.proj_lora2", {"attn.to_add_out"}, PLAIN},
                                  {0}};

static const Row flux_single[] = {{"modulation.lin", {"norm.linear"}, MODULATION},
                                  {"linear1", {IMAGE_QKV, "proj_mlp"}, PLAIN},
                                  {"norm.query_norm", {"attn.norm_q"}, SCALE},
                                  {"norm.key_norm", {"attn.norm_k"}, SCALE},
                                  {"linear2", {"proj_out"}, PLAIN},
                                  {"linear1_qkv", {IMAGE_QKV}, PLAIN},
                                  {"processor.qkv_lora", {IMAGE_QKV}, PLAIN},
                                  {"processor.proj_lora", {"proj_out"}, PLAIN},
                                  {0}};

static const Row sd3_ends[] = {{"pos_embed", {"pos_embed.pos_embed"}, PLAIN},
                               {"x_embedder.proj", {"pos_embed.proj"}, PLAIN},
                               {"context_embedder", {"context_embedder"}, PLAIN},
                               {"t_embedder.mlp.0", {EMBEDDER("timestep", "1")}, PLAIN},
                               {"t_embedder.mlp.2", {EMBEDDER("timestep", "2")}, PLAIN},
                               {"y_embedder.mlp.0", {EMBEDDER("text", "1")}, PLAIN},
                               {"y_embedder.mlp.2", {EMBEDDER("text", "2")}, PLAIN},
                               {"final_layer.adaLN_modulation.1", {"norm_out.linear"}, MODULATION},
                               {"final_layer.linear", {"proj_out"}, PLAIN},
                               {0}};

static const Row sd3_joint[] = {{"x_block.adaLN_modulation.1", {"norm1.linear"}, MODULATION},
                                {"x_block.attn.qkv", {IMAGE_QKV}, PLAIN},
                                {"x_block.attn.ln_q", {"attn.norm_q"}, PLAIN},
                                {"x_block.attn.ln_k", {"attn.norm_k"}, PLAIN},
                                {"x_block.attn.proj", {"attn.to_out.0"}, PLAIN},
                                {"x_block.attn2.qkv", {"attn2.to_q", "attn2.to_k", "attn2.to_v"}, PLAIN},
                                {"x_block.attn2.ln_q", {"attn2.norm_q"}, PLAIN},
                                {"x_block.attn2.ln_k", {"attn2.norm_k"}, PLAIN},
                                {"x_block.attn2.proj", {"attn2.to_out.0"}, PLAIN},
                                {"x_block.mlp.fc1", {"ff.net.0.proj"}, PLAIN},
                                {"x_block.mlp.fc2", {"ff.net.2"}, PLAIN},
                                {"context_block.adaLN_modulation.1", {"norm1_context.linear"}, MODULATION},
                                {"context_block.attn.qkv", {TEXT_QKV}, PLAIN},
                                {"context_block.attn.ln_q", {"attn.norm_added_q"}, PLAIN},
                                {"context_block.attn.ln_k", {"attn.norm_added_k"}, PLAIN},
                                {"context_block.attn.proj", {"attn.to_add_out"}, PLAIN},
                                {"context_block.mlp.fc1", {"ff_context.net.0.proj"}, PLAIN},
                                {"context_block.mlp.fc2", {"ff_context.net.2"}, PLAIN},
                                {0}};

typedef struct {
    Publisher publisher;
    const char *original, *diffusers; // what comes before a block's number; NULL outside the blocks
    const Row *rows;
} Group;

static const Group groups[] = {{PUBLISHER_BFL, NULL, NULL, flux_ends},
                               {PUBLISHER_BFL, "double_blocks.", "transformer_blocks.", flux_double},
                               {PUBLISHER_BFL, "single_blocks.", "single_transformer_blocks.", flux_single},
                               {PUBLISHER_STABILITY, NULL, NULL, sd3_ends},
                               {PUBLISHER_STABILITY, "joint_blocks.", "transformer_blocks.", sd3_joint}};

enum { MAX_BLOCK_DIGITS = 4, MLP_WIDTHS = 4 };

// What follows `start` in the name, or NULL.
static const char *after(const char *name, const char *start) {
    for (; name && *start; name++, start++)
        if (*name != *start && (*name != '_' || *start != '.'))
            return NULL;
    return name;
}

static const char *after_block(const char *name, const char *start, int *block) {
    if (!start)
        return name;
    name = after(name, start);
    size_t digits = name ? strspn(name, "0123456789") : 0;
    if (digits < 1 || digits > MAX_BLOCK_DIGITS)
        return NULL;
    *block = (int)strtol(name, NULL, 10);
    return after(name + digits, ".");
}

static bool is_named(const char *name, const char *wanted) {
    const char *rest = wanted ? after(name, wanted) : NULL;
    return rest && !*rest;
}

static void spell(char *name, const char *start, int block, const char *end) {
    if (start)
        snprintf(name, LAYER_NAME_BYTES, "%s%d.%s", start, block, end);
    else
        snprintf(name, LAYER_NAME_BYTES, "%s", end);
}

static LayerNames describe(const Group *group, const Row *row, int block) {
    LayerNames layer = {.publisher = group->publisher,
                        .is_in_block = group->original != NULL,
                        .block = block,
                        .is_modulation = row->kind == MODULATION,
                        .has_scale = row->kind == SCALE};
    spell(layer.original, group->original, block, row->original);
    for (; layer.part_count < MAX_FUSED_PARTS && row->parts[layer.part_count]; layer.part_count++)
        spell(layer.parts[layer.part_count], group->diffusers, block, row->parts[layer.part_count]);
    return layer;
}

static int position_in(const char *const *names, int count, const char *name) {
    for (int i = 0; i < count; i++)
        if (is_named(name, names[i]))
            return i;
    return -1;
}

static bool find(Publisher publisher, bool by_original, const char *name, LayerNames *layer, int *part) {
    for (const Group *group = groups; group < groups + COUNT_OF(groups); group++) {
        if (publisher != PUBLISHER_ANY && publisher != group->publisher)
            continue;
        int block = 0;
        const char *end = after_block(name, by_original ? group->original : group->diffusers, &block);
        for (const Row *row = group->rows; end && row->original; row++) {
            *part = by_original ? position_in(&row->original, 1, end)
                                : position_in(row->parts, MAX_FUSED_PARTS, end);
            if (*part >= 0) {
                *layer = describe(group, row, block);
                return true;
            }
        }
    }
    return false;
}

bool layer_by_original_name(Publisher publisher, const char *name, LayerNames *layer) {
    int unused;
    return find(publisher, true, name, layer, &unused);
}

bool layer_by_diffusers_name(Publisher publisher, const char *name, LayerNames *layer, int *part) {
    return find(publisher, false, name, layer, part);
}

char **layer_diffusers_names(int blocks, int *count) {
    char **names = NULL;
    *count = 0;
    for (const Group *group = groups; group < groups + COUNT_OF(groups); group++) {
        for (const Row *row = group->rows; row->original; row++) {
            for (int block = 0; block < (group->diffusers ? blocks : 1); block++) {
                LayerNames layer = describe(group, row, block);
                for (int part = 0; part < layer.part_count; part++)
                    APPEND(names, *count, string_copy(layer.parts[part]));
            }
        }
    }
    return names;
}

// Q, K and V have the model's width each, and then comes the MLP.
int64_t fused_first_row(int part, int64_t width) {
    return width * (part == MAX_FUSED_PARTS ? MAX_FUSED_PARTS - 1 + MLP_WIDTHS : part);
}

int64_t fused_rows(int part, int64_t width) {
    return fused_first_row(part + 1, width) - fused_first_row(part, width);
}
