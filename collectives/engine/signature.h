#pragma once

#include "collectives/transport/transport.h"
#include "halay/comm/collective.h"

namespace halay::collectives {

/// All about a collective that its ranks must agree on. It travels as bytes.
struct Signature {
  std::int64_t elements = 0;
  /// A hash of the uneven sizes, or 0.
  std::uint64_t sizes = 0;
  int root = 0;
  Collective::Kind kind{};
  DataType type{};
  ReduceOp op{};
  Compression compression{};
  Algorithm algorithm{};
  bool check_only = false;

  static Signature of(const Collective& collective, Algorithm algorithm);

  auto operator<=>(const Signature&) const = default;  // NOLINT: fools clang-tidy 14
};

/// What is known of some ranks' signatures: the lowest rank's, and the lowest that differs from it.
/// Merging in any order gives the same verdict, so all ranks report the same.
class SignatureCheck {
 public:
  SignatureCheck() = default;
  SignatureCheck(const Signature& signature, int rank)
      : first_{signature, rank}, differing_(first_) {}

  void merge(const SignatureCheck& other);

  bool all_match() const { return first_.rank == differing_.rank; }

  /// Names both ranks and both values.
  std::string describe(const Transport& transport) const;

 private:
  struct RankSignature {
    Signature signature;
    int rank = 0;
  };

  RankSignature first_;
  RankSignature differing_;
};

}  // namespace halay::collectives
