// Tells the option parser, which knows no models, what family --model is of.
#pragma once

// For Tool.model_family: the name of a built-in model of the same family, or NULL if `model` cannot be
// opened.
const char *model_family_name(const char *model);
