// Parses a config file as all the tools at once.
#pragma once

#include "base/memory.h"
#include "cli/options_internal.h"
#include "commands/tools.h"
#include "peers/peer.h"

#include "tests/unit/support.h"

#include <stdio.h>
#include <string.h>

#define KOHYA "network_module='networks.lora_flux'\n"
#define KOHYA_SD3 "network_module='networks.lora_sd3'\n"
#define TUNER "model_family='flux'\nmodel_type='lora'\n"
#define DIFFUSERS "instance_data_dir='a'\n"
#define DIFFUSERS_SD3 DIFFUSERS "pretrained_model_name_or_path='stabilityai/stable-diffusion-3.5-large'\n"
#define XFLUX "model_name='flux-dev'\nrank=8\n"

static Error error;
static Options *options;

// The tables of the main tools as one, so that every part of a config file applies.
static inline const Tool *all_tools(void) {
    static Tool all;
    const Tool *const parts[] = {&bucket_tool, &train_tool, &validate_tool};
    all = (Tool){.name = "dit-all", .toolchain = &toolchain};
    for (int i = 0, count = 0; i < COUNT_OF(parts); all.settings_bytes += parts[i++]->settings_bytes)
        for (const OptionGroup *group = parts[i]->groups; group->options; group++) {
            int earlier = 0;
            while (earlier < count && all.groups[earlier].options != group->options)
                earlier++;
            if (earlier == count)
                all.groups[count++] = (OptionGroup){"", group->options, all.settings_bytes + group->offset};
        }
    return &all;
}

// A first line that starts with -- is typed on the command line.
static inline bool parse(const char *config) {
    char *typed = string_format("%.*s", config[0] == '-' ? (int)strcspn(config, "\n") : 0, config);
    FILE *file = memory_required(fopen("c", "w")); // put_text would sync each of some thousand files
    fputs(config + strlen(typed), file);
    fclose(file);
    static void *settings;
    settings = settings ? settings : NEW(char, (int64_t)all_tools()->settings_bytes);
    options_free(options);
    bool ok = options_parse(all_tools(), typed[0] ? 3 : 2, (char *[]){"dit-all", "--config=c", typed},
                            settings, &options, &error);
    free(typed);
    return ok;
}

static inline bool remarks_hold(RemarkKind kind, const char *part) {
    for (int64_t i = 0; i < options->remark_count; i++)
        if (options->remarks[i].kind == kind && strstr(options->remarks[i].text, part))
            return true;
    return false;
}

static inline bool faults_hold(const char *part) {
    for (int64_t i = 0; i < options->fault_count; i++)
        if (strstr(options->faults[i], part))
            return true;
    return false;
}
