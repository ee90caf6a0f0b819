// What the run trains on, by position in its stream: which sample, caption, noise level and noise. All of it
// follows from the seed and the position, so any thread, and any resumed run, sees the same.
#pragma once

#include "cache-format/samples.h"
#include "flow/text.h"
#include "train/options.h"
#include "train/order.h"

typedef struct {
    int64_t width_px, height_px;
} Bucket;

typedef struct {
    Cache *cache; // NULL for random data
    SampleList samples;
    const TransformerConfig *config;
    const Recipe *recipe;
    int64_t text_tokens;
    Bucket *buckets;
    int bucket_count, largest_bucket;
    bool has_masks;   // some sample that is trained on has one
    OrderItem *items; // for each sample
    OrderSpec order;
    int64_t micro_batch; // the most samples in a pass: the batch size, until the planner has chosen
} Dataset;

// The cache's current list, which must be fully encoded unless `shapes_only`. The cache, config and recipe
// outlive the dataset. Release it even after a failure.
bool dataset_open(Dataset *dataset, Cache *cache, const TransformerConfig *config, const Recipe *recipe,
                  bool shapes_only, Error *error);
// One sample of random values.
Dataset dataset_random(const TransformerConfig *config, const Recipe *recipe, Bucket bucket,
                       int64_t text_tokens);
void dataset_release(Dataset *dataset); // accepts a zeroed one

int64_t bucket_tokens(Bucket bucket);
PassShape dataset_shape(const Dataset *dataset, int bucket, int64_t batch);
int64_t dataset_latent_count(const Dataset *dataset, int bucket); // the values in one sample's latent
int64_t dataset_most_step_tokens(const Dataset *dataset);         // of the images in a step, on all ranks

typedef struct {
    int64_t position;
    const Sample *sample; // NULL for random data
    int bucket, variant;
    const char *caption;
    float sigma, loss_weight;
    uint64_t dropout_key; // of the adapter
} Draw;

// `order` is the calling thread's own.
Draw dataset_draw(const Dataset *dataset, Order *order, int64_t position);

// Both are [C, H/8, W/8]. The latent is a fresh draw from the VAE's distribution, in the transformer's scale.
bool dataset_latent_and_noise(const Dataset *dataset, const Draw *draw, float *latent, float *noise,
                              Error *error);
// Fills a batch of one sample.
bool dataset_text(const Dataset *dataset, const Draw *draw, const TextBatch *text, Error *error);
