#pragma once

#include <bit>
#include <cstddef>
#include <string_view>

#include "core/base/checksum.h"

// A file is the header's length (8 bytes), the header (JSON), then the tensors' bytes.
namespace halay::safetensors {

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

inline constexpr std::size_t kLengthBytes = 8;
inline constexpr const char* kMetadataKey = "__metadata__";
inline constexpr const char* kChecksumKey = "halay.checksum";

/// Where the checksum's digits stand in `head`. They count as zeros in the hash.
inline std::size_t checksum_position(std::string_view head) {
  const std::string lead = std::string("\"") + kChecksumKey + R"(":")";
  const std::size_t found = head.find(lead);
  const bool fits =
      found != std::string_view::npos && found + lead.size() + Checksum::kDigits <= head.size();
  return fits ? found + lead.size() : std::string_view::npos;
}

}  // namespace halay::safetensors
