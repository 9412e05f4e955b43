#pragma once

#include <string>
#include <vector>

#include "collectives/named/request_table.h"

namespace halay::collectives {

/// Encodes a rank's headers of one round as a message. No headers give an empty message.
///
/// Training repeats its headers at every step, so a header that has been decoded before is sent as
/// its index in a cache. All ranks decode the same messages in the same order, so their caches
/// agree.
class HeaderCodec {
 public:
  /// Every rank must call this once at the start of each round, since it may clear the cache.
  std::string encode(const std::vector<RequestHeader>& headers);
  std::vector<SharedHeader> decode(const std::string& message);

 private:
  /// Maps an encoded header to its index in `cached_`.
  std::map<std::string, std::size_t> numbers_;
  std::vector<SharedHeader> cached_;
};

}  // namespace halay::collectives
