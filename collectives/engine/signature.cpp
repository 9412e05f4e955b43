#include "collectives/engine/signature.h"

#include <numeric>

#include "core/base/checksum.h"
#include "core/base/text.h"
#include "core/comm/collective_traits.h"

namespace halay::collectives {
namespace {

std::vector<std::pair<std::string_view, std::string>> fields_of(const Signature& signature) {
  return {
      {"operation", std::string(name_of(signature.kind))},
      {"type", std::string(name_of(signature.type))},
      {"count", std::to_string(signature.elements)},
      {"root", std::to_string(signature.root)},
      {"reduction", std::string(name_of(signature.op))},
      {"sizes", signature.sizes == 0 ? "equal sizes"
                                     : fmt::format("sizes with checksum {:016x}", signature.sizes)},
      {"compression", std::string(name_of(signature.compression))},
      {"order", std::string(name_of(signature.order))},
      {"granule", std::to_string(signature.granule)},
      {"algorithm", std::string(name_of(signature.algorithm))},
      {"route", signature.check_only ? "a device's own transport" : "the host's transport"}};
}

}  // namespace

Signature Signature::of(const Collective& collective, Algorithm algorithm) {
  Signature signature{.kind = collective.kind};
  if (collective.kind == Collective::Kind::kBarrier) return signature;
  signature.elements = collective.buffer.elements;
  if (!collective.sizes.empty()) {
    // The total of the sizes is compared, since an alltoall's buffer size differs between ranks.
    signature.elements =
        std::accumulate(collective.sizes.begin(), collective.sizes.end(), std::int64_t{0});
    signature.sizes = Checksum().add(std::as_bytes(std::span(collective.sizes))).value();
  }
  if (collective.kind == Collective::Kind::kBroadcast) signature.root = collective.root;
  if (is_reduction(collective)) signature.op = collective.op;
  signature.type = collective.buffer.type;
  signature.compression = collective.compression;
  signature.algorithm = algorithm;
  signature.order = collective.order;
  signature.granule = collective.granule;
  signature.check_only = collective.check_only;
  return signature;
}

void SignatureCheck::merge(const SignatureCheck& other) {
  const std::array candidates{first_, differing_, other.first_, other.differing_};
  differing_ = first_ = first_.rank < other.first_.rank ? first_ : other.first_;
  for (const RankSignature& candidate : candidates) {
    if (candidate.signature != first_.signature &&
        (all_match() || candidate.rank < differing_.rank))
      differing_ = candidate;
  }
}

std::string SignatureCheck::describe(const Transport& transport) const {
  const auto ours = fields_of(first_.signature);
  const auto theirs = fields_of(differing_.signature);
  const auto [own, other] = std::mismatch(ours.begin(), ours.end(), theirs.begin());
  return fmt::format(
      "ranks disagree on the {} of {}: rank {} on {} has {}, but rank {} on {} has {}", own->first,
      own == ours.begin() ? "a collective" : "this " + ours[0].second, first_.rank,
      transport.host_of(first_.rank), own->second, differing_.rank,
      transport.host_of(differing_.rank), other->second);
}

}  // namespace halay::collectives
