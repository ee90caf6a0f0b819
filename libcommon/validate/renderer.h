// The models on the device. The transformer's graphs and the VAE's decoder share one plan, and stay loaded
// while the adapters change.
//
//     Renderer renderer = renderer_create(&setup, hook, context);
//     renderer_add_target(...); renderer_add_picture(...); renderer_add_loss(...); // all that it will be
//     asked for renderer_plan(&renderer, error); renderer_choose(&renderer, target, error);
//     renderer_start(&renderer, error);
//     renderer_load_adapter(&renderer, 1, error);
//     renderer_draw(...), or loss_measure(&renderer.meter, ...)
#pragma once

#include "adapters/files/slots.h"
#include "base/hash_map.h"
#include "generate/generator.h"
#include "validate/loss.h"
#include "validate/pictures.h"

typedef struct {
    const Setup *setup;
    Runtime *runtime;
    bool started;
    Predictor predictor;
    LossMeter meter;
    const HeldOut **held_out;
    int held_out_count;

    AdapterSlots slots;
    Adapter *adapter; // theirs

    // The chosen target's files stay open, so that the trainer may prune them meanwhile.
    AdapterFile file;
    ModelSource *tuned;      // a full fine-tune's transformer
    bool loads_tuned_models; // some target is a full fine-tune
    bool has_other_weights;  // the transformer on the device is not the base model's

    // The rest is zero unless it draws.
    VaeConfig vae;
    const Picture **pictures;
    int64_t picture_count;
    Generator *generators; // one for each shape of picture
    int generator_count;
    const Generator *largest;
    HashMap is_loaded;  // whether each picture of a pair is shown from its file, and not from its latent
    int64_t load_bytes; // that loading such a file takes
} Renderer;

// `hook` follows each pass. The setup, and the pictures and held-out images that are added, outlive the
// renderer.
Renderer renderer_create(const Setup *setup, PassHook hook, void *context);
void renderer_close(Renderer *renderer);

void renderer_add_target(Renderer *renderer, const Target *target);
void renderer_add_picture(Renderer *renderer, const Picture *picture);
void renderer_add_loss(Renderer *renderer, const HeldOut *held);

// Opens the device, builds the graphs and plans them. It reads no weight. Unless it is only to print the
// plan, the pictures' texts must be in the cache by now.
bool renderer_plan(Renderer *renderer, Error *error);
const Graph *renderer_main_graph(const Renderer *renderer);

// Opens and checks one of the added targets. After a failure, another may be chosen.
bool renderer_choose(Renderer *renderer, const Target *target, Error *error);
bool renderer_start(Renderer *renderer, Error *error); // does nothing the second time
bool renderer_load_adapter(Renderer *renderer, double scale, Error *error);

// The picture was added, and its texts are in the cache. Release the result, which starts zeroed, even after
// a failure.
bool renderer_draw(Renderer *renderer, const Picture *picture, const References *references,
                   GeneratedPicture *result, Error *error);

// Writes a PNG of one of an added picture's pair_picture. Where its file is gone or changed, as on a machine
// that has only the cache, it is decoded from its latent.
bool renderer_write_shown(Renderer *renderer, const Picture *picture, const Sample *shown, const char *path,
                          Error *error);
