// The trainers that need more than their table.
#include "peers/kohya.h"

Hook *peer_hook(Peer peer) {
    // A trainer goes before the one that it is based on.
    static const struct {
        const char *trainer;
        Hook *hook;
    } hooks[] = {{"simpletuner", simpletuner_interpret},
                 {"musubi", musubi_interpret},
                 {"kohya", kohya_interpret},
                 {"kohya-gui", kohya_gui_interpret},
                 {"x-flux", xflux_interpret},
                 {"diffusers", diffusers_interpret},
                 {"ai-toolkit", ai_toolkit_interpret}};
    for (int i = 0; i < COUNT_OF(hooks); i++)
        if (peer_is(peer, hooks[i].trainer))
            return hooks[i].hook;
    return NULL;
}

Hook *peer_preparation(Peer peer) {
    return peer_is(peer, "musubi") ? musubi_prepare : peer_is(peer, "kohya") ? kohya_read_config_file : NULL;
}
