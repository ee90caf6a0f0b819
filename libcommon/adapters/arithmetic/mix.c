#include "adapters/arithmetic/mix.h"

#include "adapters/arithmetic/change.h"
#include "adapters/files/read.h"
#include "base/memory.h"
#include "base/progress.h"

#include <math.h>

// NULL if the term lacks the layer, or counts for nothing.
static const AdapterFileLayer *layer_of(const MixTerm *term, const char *module) {
    return term->scale == 0 ? NULL : adapter_file_find(&term->file, module);
}

// In the first term that has it, or NULL.
static const AdapterFileLayer *first_layer(const Mix *mix, const char *module) {
    const AdapterFileLayer *layer = NULL;
    for (int i = 0; !layer && i < mix->count; i++)
        layer = layer_of(&mix->terms[i], module);
    return layer;
}

static bool check_layer(const Mix *mix, const AdapterFileLayer *first, Error *error) {
    const AdapterFileLayer *unfactored = NULL;
    int64_t rank = 0;
    for (int i = 0; i < mix->count; i++) {
        const AdapterFileLayer *layer = layer_of(&mix->terms[i], first->module);
        if (!layer)
            continue;
        if (layer->inputs != first->inputs || layer->outputs != first->outputs)
            return fail(error, "%s is %lld x %lld in %s, and %lld x %lld in %s; give adapters for one model",
                        first->module, (long long)first->outputs, (long long)first->inputs,
                        first->parts[0].path, (long long)layer->outputs, (long long)layer->inputs,
                        layer->parts[0].path);
        rank += change_rank(layer);
        unfactored = change_is_factored(layer) ? unfactored : layer;
    }
    rank = unfactored ? min_i64(rank, min_i64(first->inputs, first->outputs)) : rank;
    if (mix->rank || rank <= (unfactored ? CHANGE_LARGEST_CONVERTED_RANK : ADAPTER_MAX_RANK))
        return true;
    AUTO_FREE char *cause =
        unfactored ? string_format(", since %s is a %s", unfactored->parts[0].path, unfactored->kind->title)
                   : string_copy("");
    return fail_usage(
        error, "an exact mix would need rank %lld for %s%s; give --rank N for the nearest LoRA, such as 64",
        (long long)rank, first->module, cause);
}

bool lora_mix_check(const Mix *mix, Error *error) {
    for (const MixTerm *term = mix->terms; term < mix->terms + mix->count; term++)
        for (const AdapterFileLayer *layer = term->file.layers;
             layer < term->file.layers + term->file.layer_count; layer++)
            if (first_layer(mix, layer->module) == layer && !check_layer(mix, layer, error))
                return false;
    return true;
}

// Whether the term's layers among these are LoRAs with one A.
static bool shares_a(const MixTerm *term, const LayerStack *stack) {
    const TensorInfo *a = NULL;
    for (int part = 0; part < stack->count; part++) {
        const AdapterFileLayer *layer = layer_of(term, stack->modules[part]);
        if (layer && (layer->kind != &lora_kind || (a && layer->parts[LORA_A].offset != a->offset)))
            return false;
        a = layer ? &layer->parts[LORA_A] : a;
    }
    return true;
}

// The layers that are computed together with this one.
static LayerStack stack_of(const Mix *mix, const AdapterFileLayer *layer) {
    LayerStack alone = {{layer->module}, {layer->outputs}, 1}, fused = {0};
    LayerNames names;
    if (!mix->fusing_family ||
        !layer_find(mix->fusing_family->naming, BY_DIFFUSERS_NAME, layer->module, &names))
        return alone;
    for (int part = 0; part < names.part_count; part++) {
        const AdapterFileLayer *member = first_layer(mix, names.parts[part]);
        if (member && member->inputs != layer->inputs)
            return alone;
        if (member) {
            fused.modules[fused.count] = member->module;
            fused.outputs[fused.count++] = member->outputs;
        }
    }
    for (int i = 0; i < mix->count; i++)
        if (!shares_a(&mix->terms[i], &fused))
            return alone;
    return fused;
}

// The term's first factored layer in the stack, or NULL.
static const AdapterFileLayer *first_factored(const MixTerm *term, const LayerStack *stack) {
    for (int part = 0; part < stack->count; part++) {
        const AdapterFileLayer *layer = layer_of(term, stack->modules[part]);
        if (layer && change_is_factored(layer))
            return layer;
    }
    return NULL;
}

// The sum of the factored changes is their A matrices one below another, times their B matrices side by side.
static bool concatenate_factors(const Mix *mix, const LayerStack *stack, int64_t inputs, LowRank *sum,
                                Error *error) {
    int64_t rank = 0, outputs = 0, first_rank = 0;
    for (int part = 0; part < stack->count; part++)
        outputs += stack->outputs[part];
    for (int i = 0; i < mix->count; i++) {
        const AdapterFileLayer *layer = first_factored(&mix->terms[i], stack);
        rank += layer ? change_rank(layer) : 0;
    }
    *sum = (LowRank){.a = dense_new(rank, inputs)};
    AUTO_DENSE Dense b = dense_new(outputs, rank);
    for (const MixTerm *term = mix->terms; term < mix->terms + mix->count; term++) {
        const AdapterFileLayer *first = first_factored(term, stack);
        if (!first)
            continue;
        if (!change_read_a(first, sum->a.values + first_rank * inputs, error))
            return false;
        float *rows = b.values + first_rank;
        for (int part = 0; part < stack->count; rows += stack->outputs[part++] * rank) {
            const AdapterFileLayer *layer = layer_of(term, stack->modules[part]);
            if (layer && !change_read_b(layer, term->scale, rows, rank, error))
                return false;
        }
        first_rank += change_rank(first);
    }
    sum->b_transposed = dense_transposed(b);
    return true;
}

// |B A|^2 is the sum of the products of the elements of A A^T and B^T B.
static double squared_norm_of(Device *cpu, const LowRank *factors) {
    AUTO_DENSE Dense of_a = dense_product(cpu, factors->a, factors->a, A_BT),
                     of_b = dense_product(cpu, factors->b_transposed, factors->b_transposed, A_BT);
    double sum = 0;
    for (int64_t i = 0; i < of_a.rows * of_a.cols; i++)
        sum += (double)of_a.values[i] * of_b.values[i];
    return fmax(sum, 0);
}

static bool check_size(double squared_norm, double limit, const AdapterFileLayer *layer, Error *error) {
    return squared_norm < limit ||
           fail(error, "the change of %s is not finite, or far too large; check the adapters and the model",
                layer->module);
}

// For a layer that some term does not hold as factors. `factored` is the sum of those that do.
static bool approximate_dense(const Mix *mix, const AdapterFileLayer *first, const LowRank *factored,
                              LowRank *nearest, Error *error) {
    AUTO_DENSE Dense sum = dense_product(mix->cpu, factored->b_transposed, factored->a, AT_B);
    int64_t full_rank = factored->a.rows;
    for (const MixTerm *term = mix->terms; term < mix->terms + mix->count; term++) {
        const AdapterFileLayer *layer = layer_of(term, first->module);
        if (!layer || change_is_factored(layer))
            continue;
        full_rank += change_rank(layer);
        if (!change_add_dense(&term->file, layer, mix->weights, term->scale, sum, error))
            return false;
    }
    double squared_norm = dense_squared_norm(sum);
    bool is_whole = !mix->rank || mix->rank >= full_rank;
    bool ok =
        check_size(squared_norm, LOW_RANK_LARGEST_SQUARED_NORM, first, error) &&
        low_rank_of_dense(mix->cpu, sum, squared_norm, is_whole ? full_rank : mix->rank, nearest, error);
    nearest->lost = is_whole ? 0 : nearest->lost;
    return ok;
}

static bool is_all_factored(const Mix *mix, const char *module) {
    for (int i = 0; i < mix->count; i++) {
        const AdapterFileLayer *layer = layer_of(&mix->terms[i], module);
        if (layer && !change_is_factored(layer))
            return false;
    }
    return true;
}

static bool mix_stack(const Mix *mix, const LayerStack *stack, const AdapterFileLayer *first,
                      LoraResult *result, Error *error) {
    LowRank factored, nearest = {0};
    bool ok = concatenate_factors(mix, stack, first->inputs, &factored, error) &&
              check_size(dense_squared_norm(factored.a) + dense_squared_norm(factored.b_transposed),
                         sqrt(LOW_RANK_LARGEST_SQUARED_NORM), first, error);
    const LowRank *factors = &nearest;
    if (ok && !is_all_factored(mix, first->module)) {
        ok = approximate_dense(mix, first, &factored, &nearest, error);
    } else if (ok && mix->rank && factored.a.rows > mix->rank) {
        ok = low_rank_of_product(mix->cpu, factored.a, factored.b_transposed, mix->rank, &nearest, error);
    } else if (ok) {
        factored.kept = squared_norm_of(mix->cpu, &factored);
        factors = &factored;
    }
    ok = ok && lora_result_add(result, stack, factors, error);
    low_rank_free(&factored);
    low_rank_free(&nearest);
    return ok;
}

bool lora_mix(const Mix *mix, LoraResult *result, Error *error) {
    AUTO_FREE const AdapterFileLayer **layers = NULL; // each module once
    int count = 0;
    for (const MixTerm *term = mix->terms; term < mix->terms + mix->count; term++)
        for (const AdapterFileLayer *layer = term->file.layers;
             layer < term->file.layers + term->file.layer_count; layer++)
            if (first_layer(mix, layer->module) == layer)
                APPEND(layers, count, layer);
    Progress progress = progress_start("computing", "layers", 0, count);
    bool ok = true;
    for (int i = 0; ok && i < count; i++) {
        LayerStack stack = stack_of(mix, layers[i]);
        ok = stack.modules[0] != layers[i]->module || mix_stack(mix, &stack, layers[i], result, error);
        progress_update(&progress, i + 1, NULL);
    }
    progress_finish(&progress);
    return ok;
}
