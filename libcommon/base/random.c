#include "base/random.h"

#include "base/memory.h"
#include "base/vector_width.h"

#include <Random123/philox.h>
#include <math.h>

enum { BLOCK_WORDS = 4, BATCH_BLOCKS = 64, BATCH_WORDS = BLOCK_WORDS * BATCH_BLOCKS };

// A call left inside a loop would keep it from being vectorised.
#define INLINED inline __attribute__((always_inline))

static INLINED philox4x32_ctr_t draw_block(const Random *random, uint64_t block) {
    philox4x32_ctr_t counter = {{(uint32_t)block, (uint32_t)(block >> 32) | (uint32_t)random->purpose << 24,
                                 (uint32_t)random->position, (uint32_t)(random->position >> 32)}};
    philox4x32_key_t key = {{(uint32_t)random->seed, (uint32_t)(random->seed >> 32)}};
    return philox4x32(counter, key);
}

// The logarithm, sine and cosine are series, because libm's differ between versions and do not vectorise.
static INLINED float log_of(float x) {
    int32_t bits;
    memcpy(&bits, &x, sizeof bits);
    int32_t exponent = (bits - 0x3f3504f3) >> 23; // leaves a factor between sqrt(1/2) and sqrt(2)
    bits -= exponent * (1 << 23);
    memcpy(&x, &bits, sizeof x);
    float s = (x - 1) / (x + 1), q = s * s;
    return (float)exponent * (float)M_LN2 +
           2 * s * (1 + q * (1.0f / 3 + q * (1.0f / 5 + q * (1.0f / 7 + q * (1.0f / 9)))));
}

typedef struct {
    float x, y;
} NormalPair;

// Box-Muller. The angle covers the right half of the circle, and one more bit mirrors it.
static INLINED NormalPair normal_pair(uint32_t radius_bits, uint32_t angle_bits) {
    float radius = sqrtf(-2 * log_of(((float)(int32_t)(radius_bits >> 1) + 0.5f) * 0x1p-31f));
    float a = (float)(int32_t)(angle_bits | 1) * (float)(M_PI * 0x1p-32), q = a * a;
    float sine = 1 - q * (1.0f / 110);
    sine = 1 - q * (1.0f / 72) * sine;
    sine = 1 - q * (1.0f / 42) * sine;
    sine = 1 - q * (1.0f / 20) * sine;
    sine = a * (1 - q * (1.0f / 6) * sine);
    float cosine = 1 - q * (1.0f / 132);
    cosine = 1 - q * (1.0f / 90) * cosine;
    cosine = 1 - q * (1.0f / 56) * cosine;
    cosine = 1 - q * (1.0f / 30) * cosine;
    cosine = 1 - q * (1.0f / 12) * cosine;
    cosine = 1 - q * (1.0f / 2) * cosine;
    float mirror = (float)(1 - 2 * (int32_t)(angle_bits & 1));
    return (NormalPair){radius * cosine * mirror, radius * sine};
}

uint64_t random_bits(Random *random) {
    philox4x32_ctr_t block = draw_block(random, random->block++);
    return (uint64_t)block.v[1] << 32 | block.v[0];
}

double random_uniform(Random *random) {
    return ((double)(random_bits(random) >> 12) + 0.5) * 0x1p-52;
}

double random_normal(Random *random) {
    uint64_t bits = random_bits(random);
    return normal_pair((uint32_t)bits, (uint32_t)(bits >> 32)).x;
}

int64_t random_below(Random *random, int64_t limit) {
    uint64_t range = (uint64_t)limit, surplus = -range % range, bits = random_bits(random);
    while (bits < surplus)
        bits = random_bits(random);
    return (int64_t)(bits % range);
}

void random_shuffle(Random *random, int64_t *items, int64_t count) {
    for (int64_t last = count - 1; last > 0; last--) {
        int64_t chosen = random_below(random, last + 1), item = items[chosen];
        items[chosen] = items[last];
        items[last] = item;
    }
}

// Draws a whole batch, which vectorises, but uses up only the blocks that `count` words need.
FOR_EACH_VECTOR_WIDTH static void draw_batch(Random *random, uint32_t *restrict words, int64_t count) {
    const Random start = *random;
    for (int64_t i = 0; i < BATCH_BLOCKS; i++) {
        philox4x32_ctr_t block = draw_block(&start, start.block + (uint64_t)i);
        words[BLOCK_WORDS * i] = block.v[0];
        words[BLOCK_WORDS * i + 1] = block.v[1];
        words[BLOCK_WORDS * i + 2] = block.v[2];
        words[BLOCK_WORDS * i + 3] = block.v[3];
    }
    random->block += (uint64_t)divide_up(count, BLOCK_WORDS);
}

FOR_EACH_VECTOR_WIDTH static void make_normal(float *restrict values, const uint32_t *restrict words) {
    for (int i = 0; i < BATCH_WORDS; i += 2) {
        NormalPair pair = normal_pair(words[i], words[i + 1]);
        values[i] = pair.x;
        values[i + 1] = pair.y;
    }
}

void random_fill_normal(Random *random, float *values, int64_t count) {
    uint32_t words[BATCH_WORDS];
    float batch[BATCH_WORDS];
    for (int64_t done = 0; done < count; done += BATCH_WORDS) {
        int64_t part = min_i64(BATCH_WORDS, count - done);
        draw_batch(random, words, part);
        make_normal(batch, words);
        memcpy(values + done, batch, (size_t)part * sizeof *values);
    }
}

void random_fill_uniform(Random *random, float *values, int64_t count, float low, float high) {
    uint32_t words[BATCH_WORDS];
    for (int64_t done = 0; done < count; done += BATCH_WORDS) {
        int64_t part = min_i64(BATCH_WORDS, count - done);
        draw_batch(random, words, part);
#pragma omp simd
        for (int64_t i = 0; i < part; i++)
            values[done + i] = low + (high - low) * (((float)(int32_t)(words[i] >> 9) + 0.5f) * 0x1p-23f);
    }
}
