#include "launcher/runtime/sharding_choice.h"

#include <algorithm>
#include <array>

#include "core/base/environment.h"
#include "core/base/text.h"
#include "core/device/gpu.h"
#include "halay/comm/agreement.h"

namespace halay {
namespace {

constexpr auto kNames = std::to_array<std::string_view>({"none", "optimizer", "parameters"});

std::string_view name_of(Sharding sharding) {
  return kNames.at(static_cast<std::size_t>(sharding));
}

Sharding next_after(Sharding sharding) {
  return static_cast<Sharding>(static_cast<int>(sharding) + 1);
}

/// Compares what jobs would need with the memory that is free now.
class MemoryBudget {
 public:
  struct Verdict {
    /// What this rank and the others on its host or GPU need together.
    MemoryNeed shared;
    /// This is empty if the job fits everywhere. Otherwise it describes the first shortage.
    std::string shortage;
  };

  MemoryBudget(Communicator& group, const Device& device)
      : group_(group), memory_(device.memory()), gpu_(dynamic_cast<const Gpu*>(&device)) {
    const std::vector<std::string> places =
        allgather_text(group, gpu_ != nullptr ? gpu_->uuid() : group.host_of(group.rank()));
    for (int rank = 0; rank < group.size(); ++rank) {
      if (places[rank] == places[group.rank()]) sharers_.push_back(rank);
    }
    free_ = gpu_ != nullptr ? gpu_->free_bytes() : free_host_memory_bytes();
  }

  /// Collective.
  Verdict judge(const TrainingShape& job) const {
    constexpr std::array kParts{&MemoryNeed::weights, &MemoryNeed::gradients,
                                &MemoryNeed::optimizer, &MemoryNeed::activations,
                                &MemoryNeed::scratch};
    MemoryNeed own;
    run_together(group_, [&] { own = memory_need(job, group_, memory_); });
    std::vector<std::int64_t> parts;
    for (const auto part : kParts) parts.push_back(own.*part);
    parts = group_.gather_sizes(parts);
    Verdict verdict;
    for (const std::size_t rank : sharers_) {
      for (std::size_t part = 0; part < kParts.size(); ++part)
        verdict.shared.*kParts[part] += parts[rank * kParts.size() + part];
    }
    std::string shortage = describe_shortage(verdict.shared, std::ssize(sharers_), free_);
    if (shortage.empty() && gpu_ == nullptr)
      shortage = describe_shortage(own, 1, free_address_space_bytes());
    for (std::string& text : allgather_text(group_, shortage)) {
      if (verdict.shortage.empty()) verdict.shortage = std::move(text);
    }
    return verdict;
  }

  bool fits(const TrainingShape& job) const { return judge(job).shortage.empty(); }

 private:
  std::string describe_shortage(const MemoryNeed& need, std::int64_t ranks,
                                std::int64_t room) const {
    if (need.total() <= room) return "";
    return fmt::format(
        "{} MiB for {} on {}{} (weights {}, gradients {}, optimizer state {}, activations {}, "
        "scratch {}), but {} MiB are free",
        need.total() >> 20, counted(ranks, "rank"), gpu_ != nullptr ? "a GPU of " : "",
        group_.host_of(group_.rank()), need.weights >> 20, need.gradients >> 20,
        need.optimizer >> 20, need.activations >> 20, need.scratch >> 20, room >> 20);
  }

  Communicator& group_;
  Memory memory_;
  const Gpu* gpu_;
  /// The ranks whose memory is that of this rank's host or GPU.
  std::vector<int> sharers_;
  std::int64_t free_ = 0;
};

/// Returns the flags with which a job that does not fit would. It may shard up to `most`.
std::string advice_for(TrainingShape job, Sharding most, const MemoryBudget& budget) {
  std::string shard;
  while (job.sharding < most) {
    job.sharding = next_after(job.sharding);
    shard = fmt::format(" --shard {}", name_of(job.sharding));
    if (budget.fits(job)) return "it would fit with" + shard;
  }
  // Shorter passes cost less time than recomputing, and an evaluation's batches cannot shrink.
  const TrainingShape given = job;
  for (const auto& [recompute, evaluates] : {std::pair(false, true), {true, true}, {true, false}}) {
    job.model.recompute = given.model.recompute || recompute;
    job.evaluates = given.evaluates && evaluates;
    const std::string flags = shard +
                              (job.model.recompute != given.model.recompute ? " --recompute" : "") +
                              (job.evaluates != given.evaluates ? " --no-eval" : "");
    for (std::int64_t factor = 1; factor * given.model.passes < 2 * job.global_batch; factor *= 2) {
      job.model.passes = given.model.passes * factor;
      job.model.slices = given.model.slices * factor;
      if (factor > 1 && !job.allows_passes(job.model)) break;
      if (!budget.fits(job)) continue;
      if (factor == 1) return "it would fit with" + flags;
      return fmt::format("raise --accumulate to {}{}{}", job.model.passes,
                         flags.empty() ? "" : ", and give", flags);
    }
  }
  if (job.model.split != nullptr)
    return "split its dense layers over more ranks with --model-parallel";
  return "spread it over more hosts or GPUs with --shard parameters, or split its dense layers "
         "with "
         "--model-parallel";
}

}  // namespace

ShardingChoice choose_sharding(TrainingShape job, const std::string& flag, Communicator& group,
                               const Device& device) {
  const bool can_shard =
      group.size() > 1 && job.model.split == nullptr && job.distributed.sync.every == 0;
  const Sharding most = can_shard ? Sharding::kParameters : Sharding::kNone;
  const auto* named = std::find(kNames.begin(), kNames.end(), flag);
  const bool is_auto = named == kNames.end();
  if (!is_auto) job.sharding = std::min(static_cast<Sharding>(named - kNames.begin()), most);

  const MemoryBudget budget(group, device);
  MemoryBudget::Verdict verdict = budget.judge(job);
  std::string reason;
  while (is_auto && !verdict.shortage.empty() && job.sharding < most) {
    reason = fmt::format(", since --shard {} takes {}", name_of(job.sharding), verdict.shortage);
    job.sharding = next_after(job.sharding);
    verdict = budget.judge(job);
  }
  if (!verdict.shortage.empty()) {
    const std::string how = can_shard ? fmt::format(" with --shard {}", name_of(job.sharding)) : "";
    throw_on_every_rank(Error(fmt::format("out of memory: to train this model{} takes {}; {}", how,
                                          verdict.shortage, advice_for(job, most, budget))));
  }

  ShardingChoice choice{job.model, job.distributed};
  choice.distributed.shard_optimizer = job.sharding == Sharding::kOptimizer;
  if (job.sharding == Sharding::kParameters) choice.model.shard_among = &group;
  if (job.sharding != Sharding::kNone) {
    choice.summary = fmt::format(
        "each rank keeps its share of the {}optimizer state{}",
        job.sharding == Sharding::kParameters ? "weights, the gradients and the " : "", reason);
  }
  const std::int64_t on_host = device.memory() == Memory::kHost ? verdict.shared.total() : 0;
  choice.spare_host_bytes = std::max<std::int64_t>(free_host_memory_bytes() - on_host, 0);
  return choice;
}

}  // namespace halay
