// Where a part lies in a location that was given for it alone. That may be a file, the part's own folder, or
// a whole pipeline of any family. The location has been found, and the caller frees the folder's path.
#pragma once

#include "model_files/location.h"
#include "models/family.h"

// `name` is the part's folder in the pipelines of the model's own family.
char *find_part_folder(const ModelLocation *location, PartKind part, const char *name);

// `*directory` is NULL if the location has only other encoders' tokenizers. Fails if it has none of the
// family's.
bool find_tokenizer_folder(const ModelLocation *location, const Family *family, PartKind encoder,
                           char **directory, Error *error);

// The nearest folder above a path that is a ComfyUI checkout or a pipeline with this encoder's kind of
// tokenizer, or NULL.
char *find_tokenizers_above(const char *path, PartKind encoder);
// The same for a separate encoder, whose own folder comes first.
char *find_tokenizer_near(const ModelLocation *location, PartKind encoder);
