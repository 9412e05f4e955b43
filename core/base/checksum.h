#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

struct XXH3_state_s;

namespace halay {

/// A running 64-bit XXH3 hash. It detects damage, not tampering.
class Checksum {
 public:
  static constexpr std::size_t kDigits = 16;

  Checksum();

  /// Hashes `bytes` in one call. The result equals `Checksum().add(bytes).value()`.
  static std::uint64_t of(std::span<const std::byte> bytes);

  Checksum& add(std::span<const std::byte> bytes);

  /// Returns the hash of all bytes so far, as `kDigits` lower-case hexadecimal digits.
  std::string text() const;
  std::uint64_t value() const;

 private:
  struct Free {
    void operator()(XXH3_state_s* state) const;
  };
  std::unique_ptr<XXH3_state_s, Free> state_;
};

/// Returns the `Checksum::text` of `text`.
inline std::string checksum_of_text(std::string_view text) {
  return Checksum().add(std::as_bytes(std::span(text))).text();
}

}  // namespace halay
