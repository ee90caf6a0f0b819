// How image pixels, latent pixels and tokens relate.
#pragma once

// In every family a token stands for 16 x 16 image pixels. In most it is a 2 x 2 patch of latent pixels, and
// masks are cached on that grid. TransformerConfig has a model's own patch and latent pixel.
enum { PATCH = 2, LATENT_PX = 8, TOKEN_PX = PATCH * LATENT_PX };
