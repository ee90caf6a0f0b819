// How image pixels, latent pixels and tokens relate.
#pragma once

// A token is a 2 x 2 patch of latent pixels, each of which stands for 8 x 8 image pixels.
enum { PATCH = 2, LATENT_PX = 8, TOKEN_PX = PATCH * LATENT_PX };
