#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace halay {

struct SyncOptions {
  enum class Method : std::uint8_t {
    /// All ranks go on from the mean of their weights.
    kAverage,
    /// The mean change is the gradient of an outer step with Nesterov's momentum (Douillard et
    /// al., 2023).
    kMomentum,
    /// Each rank and a centre pull at each other, and ranks keep their own weights (Zhang et al.,
    /// 2015).
    kElastic,
    /// The last three are asynchronous, and need a Trainer. A rank takes whole batches. After
    /// `every` steps, it adds its change to a centre, and goes on from that.
    kDownpour,
    /// The change is divided by its staleness plus 1 (Jiang et al., 2017).
    kDynSgd,
    /// The change is divided by its count of steps.
    kAdag
  };
  /// The names that --sync takes, in the order of Method.
  static constexpr auto kMethodNames = std::to_array<std::string_view>(
      {"average", "momentum", "elastic", "downpour", "dynsgd", "adag"});
  static constexpr std::int64_t kUsualStalenessPerRank = 10;

  bool is_asynchronous() const { return every > 0 && method >= Method::kDownpour; }

  /// Ranks take this many steps on their own between exchanges. With 0, gradients are summed in
  /// every step instead.
  std::int64_t every = 0;
  Method method = Method::kAverage;
  /// The outer step's rate, or how far the centre moves towards the ranks' mean.
  double rate = 1;
  double momentum = 0.5;
  /// This rank's weight in the means, which is its share of a batch divided by an even share.
  double weight = 1;
  /// If this is true, as in stored runs of format 1, each rank's gradient is scaled by its part of
  /// the batch, and `weight` is ignored.
  bool scales_gradients = false;
  /// Asynchronous ranks wait rather than let more changes than this reach the centre while another
  /// rank works on its own. Below 0, the bound is `kUsualStalenessPerRank` for each rank.
  std::int64_t max_staleness = -1;
};

}  // namespace halay
