#pragma once

#include <string>
#include <vector>

#include "collectives/named/request_table.h"

namespace halay::collectives {

/// Turns a rank's notices of one round into a message, which is empty for none.
///
/// Training repeats its notices at every step, so one that has been heard before goes as a number.
/// All ranks decode the same messages in the same order, and so give it the same number.
class HeaderCodec {
 public:
  /// Begins a round.
  std::string encode(const std::vector<RequestHeader>& headers);
  std::vector<SharedHeader> decode(const std::string& message);

 private:
  /// By their encoded form.
  std::map<std::string, std::size_t> numbers_;
  std::vector<SharedHeader> cached_;
};

}  // namespace halay::collectives
