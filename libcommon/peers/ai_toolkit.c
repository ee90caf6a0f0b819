// ostris's ai-toolkit: what configs/peers/ai-toolkit.toml lists as interpreted.
#include "peers/translation.h"

void ai_toolkit_interpret(Translation *t) {
    take_defaults(t, !setting_is_on(t, "lora_rank"));
}
