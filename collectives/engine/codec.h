#pragma once

#include <span>

#include "halay/comm/collective.h"

// float32 in 16 bits. For fp16, each block of 512 values is first scaled by a power of two that
// puts its largest near fp16's: nothing overflows, and only what is 2^39 times smaller is lost.
namespace halay::collectives {

std::int64_t encoded_bytes(Compression format, std::int64_t elements);

/// Also rounds `values` to what the receiver will get. Encoding those again changes nothing, so
/// every rank along a ring ends with the same bits.
void encode(Compression format, std::span<float> values, std::byte* encoded);

void decode(Compression format, const std::byte* encoded, std::span<float> values);

}  // namespace halay::collectives
