#pragma once

#include "collectives/transport/transport.h"
#include "halay/comm/collective.h"

namespace halay::collectives {

/// The arguments of a collective that all its ranks must agree on. The struct is sent as raw bytes.
struct Signature {
  std::int64_t elements = 0;
  /// A hash of `Collective::sizes`, or 0 if those are empty.
  std::uint64_t sizes = 0;
  int root = 0;
  std::int32_t granule = 1;
  Collective::Kind kind{};
  DataType type{};
  ReduceOp op{};
  Compression compression{};
  Algorithm algorithm{};
  Order order{};
  bool check_only = false;

  static Signature of(const Collective& collective, Algorithm algorithm);

  auto operator<=>(const Signature&) const = default;  // NOLINT: fools clang-tidy 14
};

/// Compares the signatures of some ranks. It keeps the lowest rank's signature, and that of the
/// lowest rank that differs from it. Merging in any order gives the same result, so all ranks
/// report the same mismatch.
class SignatureCheck {
 public:
  SignatureCheck() = default;
  SignatureCheck(const Signature& signature, int rank)
      : first_{signature, rank}, differing_(first_) {}

  void merge(const SignatureCheck& other);

  bool all_match() const { return first_.rank == differing_.rank; }

  /// Returns a message that names both ranks and both values of the field that differs.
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
