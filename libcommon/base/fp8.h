// The two 8-bit floating types of safetensors files.
#pragma once

// E4M3 has no infinities, and its largest value is 448. E5M2 is the high byte of an fp16.
typedef enum { FP8_NONE, FP8_E4M3, FP8_E5M2 } Fp8Kind;

// The value of each of the 256 codes.
const float *fp8_values(Fp8Kind kind);
