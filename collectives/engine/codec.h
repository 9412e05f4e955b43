#pragma once

#include <span>

#include "halay/comm/collective.h"

// These functions compress float32 to 16 bits. For fp16, each block of 512 values is first scaled
// by a power of two that brings its largest value near fp16's maximum. Nothing overflows, and only
// values 2^39 times smaller than the largest become zero.
namespace halay::collectives {

std::int64_t encoded_bytes(Compression format, std::int64_t elements);

/// Encodes `values`, and rounds them in place to what the receiver will decode. Encoding rounded
/// values again changes nothing, so every rank along a ring ends with the same bits.
void encode(Compression format, std::span<float> values, std::byte* encoded);

void decode(Compression format, const std::byte* encoded, std::span<float> values);

}  // namespace halay::collectives
