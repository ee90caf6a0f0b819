// The training data, as an endless stream: for each position, which sample, caption, noise level and noise.
// All of it follows from the seed and the position, so any thread, and any resumed run, sees the same.
#pragma once

#include "base/hash_map.h"
#include "cache-format/samples.h"
#include "flow/pass.h"
#include "flow/references.h"
#include "train/options.h"
#include "train/order.h"

// Only samples of one bucket share a pass.
typedef struct {
    int64_t width_px, height_px;
    ReferenceSizes references;
} Bucket;

typedef struct {
    Cache *cache; // NULL for random data
    SampleList samples;
    const TransformerConfig *config;
    const Recipe *recipe;
    Bucket *buckets;
    int bucket_count;
    HashMap by_sizes;                               // indices into `buckets`
    Bucket largest;                                 // by its tokens with those of its references
    int64_t most_image_tokens, most_reference_rows; // of a sample

    // The lengths of the samples' captions in turn, and last of the empty one; and where each sample's start.
    int64_t *text_lengths, *first_lengths;
    int64_t longest_text; // that a draw can give
    // With a batch of 1: one for each graph that a sample can need, and the one with the most tokens.
    PassShape *shapes, heaviest;
    int shape_count;

    bool has_masks, has_regularization, has_class_copies; // among the samples that are trained on
    OrderItem *items;                                     // for each sample
    OrderSpec order;
} TrainData;

// Loads the cache's current sample list, which must be fully encoded unless `shapes_only`. Captions that are
// not are then taken to have `max_sequence_length` tokens, as in text_lengths_of. The cache, config and
// recipe outlive the data. Release it even after a failure.
bool data_open(TrainData *data, Cache *cache, const TransformerConfig *config, const Recipe *recipe,
               bool shapes_only, int64_t max_sequence_length, Error *error);
// For a plan or benchmark: random values, with as many samples in each bucket.
TrainData data_random(const TransformerConfig *config, const Recipe *recipe, const Bucket *buckets,
                      int64_t count, int64_t text_length);
void data_release(TrainData *data); // accepts a zeroed one

int64_t bucket_tokens(Bucket bucket);     // of the image alone
int64_t bucket_all_tokens(Bucket bucket); // with its references'
bool bucket_equal(Bucket a, Bucket b);
// Of a pass whose longest caption has this length.
PassShape data_shape(const TrainData *data, Bucket bucket, int64_t batch, int64_t text_length);
int64_t data_latent_count(const TrainData *data, Bucket bucket); // the values in one sample's latent
int64_t data_most_step_tokens(const TrainData *data);            // of the images in a step, on all ranks
bool data_targets_base(const TrainData *data);                   // whether some draws do
// Whether any two samples can share a pass.
bool data_is_uniform(const TrainData *data);
// A bound on the samples of one step that can share a pass with this shape's graph.
int64_t data_most_sharing(const TrainData *data, PassShape shape);

// The random choices at one position.
typedef struct {
    int64_t position;
    const Sample *sample; // NULL for random data
    Bucket bucket;
    int variant; // which of the sample's crops and flips
    const char *caption;
    int64_t text_length;
    float sigma, loss_weight;
    bool targets_base;    // it is to give the prediction that the model has without the trained adapter
    uint64_t dropout_key; // of the adapter
} Draw;

// `order` is the calling thread's own.
Draw data_draw(const TrainData *data, Order *order, int64_t position);

// They need one bucket, and with padded references also captions of one length.
bool data_draws_share_pass(const TrainData *data, const Draw *a, const Draw *b);

// Both are [C, H/8, W/8]. The latent is a fresh draw from the VAE's distribution, in the transformer's scale.
bool data_latent_and_noise(const TrainData *data, const Draw *draw, float *latent, float *noise,
                           Error *error);
// As references_read gives them.
bool data_references(const TrainData *data, const Draw *draw, float *latents, Error *error);
// Fills a batch of one sample, whose sequences have the draw's length.
bool data_text(const TrainData *data, const Draw *draw, const TextBatch *text, Error *error);
