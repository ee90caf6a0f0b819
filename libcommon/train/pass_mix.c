#include "train/pass_mix.h"

#include "base/memory.h"
#include "train/rank_split.h"

#include <math.h>

// Only a step whose samples cannot all share a pass is cut into passes smaller than the micro-batch.
PassShape *pass_mix_shapes(const TrainData *d, int64_t micro_batch, int *count) {
    PassShape *shapes = NULL;
    int64_t fewest = data_is_uniform(d) ? micro_batch : 1;
    *count = 0;
    for (int i = 0; i < d->shape_count; i++) {
        PassShape shape = d->shapes[i];
        for (int64_t available = min_i64(micro_batch, data_most_sharing(d, shape)); available >= fewest;
             available = shape.batch - 1) {
            shape.batch = pass_size(micro_batch, available);
            APPEND(shapes, *count, shape);
        }
    }
    return shapes;
}

static int64_t picture_tokens(PassShape shape) {
    return pass_tokens(shape) - shape.text_tokens;
}

// Classes end at 3/4, 3/8 and 3/16 of the most tokens that a sample's pictures have, so the buckets of one
// resolution share one.
static int size_class(const TrainData *d, int64_t tokens) {
    int class = 0;
    for (int64_t limit = 3 * picture_tokens(data_shape(d, d->largest, 1, 1)) / 4;
         tokens < limit && class < PASS_SIZE_CLASSES - 1; limit /= 2)
        class ++;
    return class;
}

void pass_mix_size_classes(const TrainData *d, int64_t micro_batch, SizeClass classes[PASS_SIZE_CLASSES]) {
    memset(classes, 0, PASS_SIZE_CLASSES * sizeof *classes);
    for (const PassShape *shape = d->shapes; shape < d->shapes + d->shape_count; shape++) {
        SizeClass *class = &classes[size_class(d, picture_tokens(*shape))];
        if (pass_tokens(*shape) > pass_tokens(class->shape))
            class->shape = *shape;
    }
    for (SizeClass *class = classes; class < classes + PASS_SIZE_CLASSES; class ++)
        if (class->shape.batch)
            class->shape.batch =
                pass_size(micro_batch, min_i64(micro_batch, data_most_sharing(d, class->shape)));
    classes[0].shape = d->heaviest;
    classes[0].shape.batch = micro_batch;
    double epoch = (double)order_epoch_length(&d->order);
    for (const OrderItem *item = d->items; item < d->items + d->order.item_count; item++) {
        SizeClass *class =
            &classes[size_class(d, picture_tokens(data_shape(d, d->buckets[item->bucket], 1, 1)))];
        if (item->repeats)
            class->passes += (double)(item->repeats * micro_batch) / (double)class->shape.batch / epoch;
    }
}

double pass_mix_count_ratio(const TrainData *d, int64_t micro_batch) {
    if (d->bucket_count == 1)
        return 1;
    AUTO_FREE int64_t *samples = NEW(int64_t, d->bucket_count);
    for (int64_t i = 0; i < d->order.item_count; i++)
        samples[d->items[i].bucket] += d->items[i].repeats;
    int64_t passes = 0;
    for (int b = 0; b < d->bucket_count; b++) {
        passes += samples[b] / micro_batch;
        for (int64_t left = samples[b] % micro_batch; left; left -= pass_size(micro_batch, left))
            passes++;
    }
    return (double)(passes * micro_batch) / (double)order_epoch_length(&d->order);
}

// The mean tokens of a sample, in passes of `batch` captions drawn at random. The longest of them is within a
// length with the probability that one caption is, to the power of `batch`.
static double mean_tokens(const TrainData *d, int64_t batch) {
    int64_t captions = d->first_lengths[d->samples.count];
    AUTO_FREE int64_t *of_length = NEW(int64_t, d->longest_text + 1);
    for (int64_t i = 0; i < captions; i++)
        of_length[min_i64(d->text_lengths[i], d->longest_text)]++;
    double mean = 0, probability = 0;
    for (int64_t length = 0, within = 0; length <= d->longest_text; length++) {
        double before = probability;
        within += of_length[length];
        probability = pow((double)within / (double)captions, (double)batch);
        mean += (probability - before) * (double)pass_tokens(data_shape(d, d->largest, 1, length));
    }
    return mean;
}

double pass_mix_token_ratio(const TrainData *d, int64_t micro_batch) {
    return d->samples.count ? mean_tokens(d, micro_batch) / mean_tokens(d, 1) : 1;
}
