// An image's captions: from the file beside it, a table, its name or a prompt; then the trigger word, a
// prefix and a suffix.
#pragma once

#include "dataset/files/name_matching.h"
#include "dataset/subset.h"

enum { CAPTION_MAX_ALTERNATIVES = 1000 };

// Bits of Caption.notes.
enum {
    CAPTION_LACKING = 1,           // its caption is empty, or it has neither one nor a prompt
    CAPTION_NOT_TEXT = 2,          // with a failure: its file or name is not in the encoding that is in use
    CAPTION_LINES_DROPPED = 4,     // by --caption-lines first
    CAPTION_FILE_UNREAD = 8,       // it has a caption file, with another extension than was asked for
    CAPTION_TWO_SOURCES = 16,      // its file is read, and its row in a table is not
    CAPTION_OWN = 32,              // it is from a file, a table or the name, and not a fallback prompt
    CAPTION_FROM_COLUMN = 64,      // it is from a table or a JSON file
    CAPTION_BARE_MARK = 128,       // it holds [trigger], and there is no trigger word
    CAPTION_GARBLED = 256,         // it holds a terminal's escape codes, or Unicode's replacement character
    CAPTION_CHOICES_DROPPED = 512, // a wildcard has more choices than there are variants
    CAPTION_KEEP_SEPARATOR = 1024, // it holds the --keep-tokens-separator
};

typedef struct {
    char **texts;       // UTF-8; at least one, all different unless tags or captions are dropped
    char **class_texts; // for --preserve-class, each of those with the class for the trigger word; or NULL
    int count;
    unsigned notes;
} Caption;

// `row` is the image's array from a table, and `prompt` the caption if it has none; either may be NULL. It
// fails if a caption file is there but unusable. Free the caption after a failure too.
bool caption_read(const char *image_path, const Neighbours *neighbours, const json_t *row, const char *prompt,
                  const CaptionRule *rule, Caption *caption, Error *error);
void caption_free(Caption *caption);

// variants.c: variant `number` of a caption, with wildcards drawn, tags shuffled and dropped as the rule
// says, and TRIGGER_MARK where the trigger word goes. It depends on nothing but its arguments, and variant 0
// keeps the tags' order. The caller frees it.
// `*most_choices` is raised to the number of choices in its largest wildcard.
char *caption_variant(const char *text, const CaptionRule *rule, int64_t number, int64_t *most_choices);
// What is written between two tags, such as ", ". The caller frees it.
char *caption_tag_joiner(const CaptionRule *rule);
bool caption_has_keep_separator(const char *text, const CaptionRule *rule);
