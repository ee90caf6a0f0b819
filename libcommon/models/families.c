#include "models/family.h"

#include "base/memory.h"

extern const Family flux1_family, sd3_family, flux2_family, z_image_family, krea2_family, flux3_family,
    qwen_image21_family;
const Family *const families[] = {&flux1_family, &sd3_family,   &flux2_family,        &z_image_family,
                                  &krea2_family, &flux3_family, &qwen_image21_family, NULL};

const Family *family_by_class(const char *name) {
    for (int i = 0; families[i]; i++) {
        if (!strcmp(name, families[i]->architecture->class_name))
            return families[i];
        for (const char *const *class_name = families[i]->classes; *class_name; class_name++)
            if (!strcmp(name, *class_name))
                return families[i];
    }
    return NULL;
}

const FamilyEncoder *family_encoder(const Family *family, PartKind part) {
    for (const FamilyEncoder *encoder = family->encoders; encoder->folder; encoder++)
        if (encoder->part == part)
            return encoder;
    return NULL;
}

const char *family_encoder_title(const FamilyEncoder *encoder) {
    return encoder->is_vl ? "Qwen3-VL" : model_parts[encoder->part].title;
}

unsigned family_encoder_outputs(const Family *family, PartKind part) {
    unsigned outputs = 0;
    for (const TextRecipe *recipe = family->text; recipe->name; recipe++) {
        for (int i = 0; i < MAX_TEXT_BLOCKS; i++) {
            outputs |= recipe->leading[i].encoder == part ? recipe->leading[i].output : 0;
            outputs |= recipe->blocks[i].encoder == part ? recipe->blocks[i].output : 0;
        }
    }
    return outputs;
}

// PART_TRANSFORMER stands for every family.
char *family_titles_with(PartKind encoder, bool as_optional) {
    char *text = NULL;
    const char *last = NULL;
    for (int i = 0; families[i]; i++) {
        const FamilyEncoder *own = family_encoder(families[i], encoder);
        if (own ? !own->is_optional && as_optional : encoder != PART_TRANSFORMER)
            continue;
        if (last)
            string_join(&text, ", ", last);
        last = families[i]->title;
    }
    if (last)
        string_join(&text, " or ", last);
    return text;
}

// Threads that race here only make the same text twice.
const char *family_titles(void) {
    static char *_Atomic titles;
    if (!titles)
        titles = family_titles_with(PART_TRANSFORMER, false);
    return titles;
}
