#include "core/train/rescue.h"

#include <algorithm>
#include <thread>

#include "core/base/log.h"
#include "core/base/repeater.h"
#include "core/base/supervision.h"
#include "core/base/text.h"
#include "core/checkpoint/run_files.h"
#include "core/graph/model_impl.h"
#include "core/io/folder_owner.h"
#include "core/parallel/asynchronous.h"
#include "halay/comm/agreement.h"

namespace halay {
namespace {

constexpr Seconds kTick{0.02};
/// The other survivors leave rank 0 this long to take its turn, unless it is the lost one.
constexpr Seconds kHeadStart{1};
/// The deputies come next, since only they may have unwritten best weights.
constexpr Seconds kDeputiesHeadStart{0.2};
constexpr Seconds kLongestWaitForTurn{3600};
/// A survivor that has only heard of the loss waits this long before it fails too. The launcher
/// ends it meanwhile, so that the log has one error and not one for each rank.
constexpr Seconds kReportDelay{3};
constexpr const char* kFallBack = "so the job falls back to its last checkpoint";

bool is_asynchronous(const DistributedOptimizer& optimizer) {
  return dynamic_cast<const AsynchronousStrategy*>(&optimizer.strategy()) != nullptr;
}

}  // namespace

Rescue::Rescue(const LoopParts& parts)
    : parts_(parts),
      first_step_(parts.optimizer.steps()),
      launch_(
          broadcast_text(parts.group, parts.folder != nullptr ? parts.folder->lock_record() : "")),
      shares_folder_(parts.out / run_files::kRescue / supervision::about("launch-", launch_)),
      gpus_(dynamic_cast<DeviceCommunicator*>(&parts.group)) {
  find_savers();
  const Strategy& strategy = parts.optimizer.strategy();
  state_bytes_ = std::ssize(strategy.state()) * layout_of(parts.model).elements() *
                 bytes_per_element(DataType::kFloat32);
  if (parts.spare_copies > 0 && strategy.updated_shards() != nullptr) {
    spares_.emplace(parts.model, strategy, parts.group, parts.spare_copies);
    if (std::ssize(savers_) < parts.group.size())
      log::warning("spare copies are saved through the run folder, but not all hosts share it");
  }
  // No update of an asynchronous rank waits for a collective.
  if (gpus_ != nullptr) gpus_->delay_aborts(!is_asynchronous(parts.optimizer));
}

Rescue::~Rescue() {
  if (gpus_ != nullptr) gpus_->delay_aborts(false);
}

void Rescue::find_savers() {
  Communicator& group = parts_.group;
  const std::vector<std::int64_t> sees = group.gather_sizes({owns_folder() ? 1 : 0});
  for (int rank = 0; rank < group.size(); ++rank) {
    if (sees[rank] != 0) savers_.push_back(rank);
  }
  const auto is_first = [&](const auto& condition) {
    const auto first = std::ranges::find_if(savers_, condition);
    return first != savers_.end() && *first == group.rank();
  };
  const auto is_remote = [&](int rank) { return group.host_of(rank) != group.host_of(0); };
  is_deputy_ = is_first([](int rank) { return rank > 0; }) || is_first(is_remote);
  if (group.rank() == 0 && is_remote(group.size() - 1) && std::ranges::none_of(savers_, is_remote))
    supervision::report(supervision::kUnshared);
}

bool Rescue::owns_folder() const { return FolderLock::is_signed_by(parts_.out, launch_); }

Seconds Rescue::time_to_save() const {
  constexpr double kSlowBytesPerSecond = 20e6;
  return Seconds(5 + static_cast<double>(state_bytes_) / kSlowBytesPerSecond);
}

void Rescue::run(const CommunicationError& error, const Prepare& prepare) {
  const bool has_only_heard = known_peer_loss().has_value();
  parts_.lifeline->announce({.cause = error.what()});
  const PeerLoss loss = known_peer_loss().value_or(PeerLoss{.cause = error.what()});
  is_spoilt_ = gpus_ != nullptr && !gpus_->prevent_abort() && !is_asynchronous(parts_.optimizer);
  parameters_of(parts_.model).forget_expected_weights();

  if (std::ranges::binary_search(savers_, parts_.group.rank())) {
    const auto report = [] { supervision::report(supervision::kRescuing); };
    report();
    const Repeater reports(supervision::kRescuingInterval, report);
    try {
      take_turn(loss, prepare);
    } catch (const std::exception& failure) {
      log::alert(fmt::format("rank {} cannot save its last step: {}", parts_.group.rank(),
                             failure.what()));
    }
  } else if (savers_ != std::vector{loss.rank}) {
    // Without `halay run`, the first rank to exit ends the one that saves.
    std::this_thread::sleep_for(time_to_save());
  } else if (parts_.group.rank() == 1) {
    log::alert(fmt::format("{}; no other rank sees the run folder, {}", loss.cause, kFallBack));
    supervision::report(supervision::kRescued);
  }
  if (gpus_ != nullptr) gpus_->abandon();
  if (has_only_heard) std::this_thread::sleep_for(kReportDelay);
}

void Rescue::take_turn(const PeerLoss& loss, const Prepare& prepare) {
  if (!owns_folder()) return;
  if (spares_) {
    make_folder(shares_folder_);
    spares_->write(shares_folder_);
  }
  const Seconds delay =
      (loss.rank == 0 ? Seconds() : kHeadStart) + (is_deputy_ ? Seconds() : kDeputiesHeadStart);
  if (parts_.group.rank() > 0) std::this_thread::sleep_for(delay);

  std::optional<FolderLock> turn;
  for (const Stopwatch waiting; !turn && owns_folder(); std::this_thread::sleep_for(kTick)) {
    make_folder(parts_.out / run_files::kRescue);
    try {
      turn.emplace(parts_.out / run_files::kRescue);
    } catch (const FolderLock::Taken&) {
      if (waiting.elapsed() > kLongestWaitForTurn) throw;
    }
  }
  if (!owns_folder()) return;
  const std::optional<std::string> outcome = save(prepare);
  if (!outcome) return;
  // Rank 0 may be the lost one, and any rank may be ended as soon as the step is saved.
  RunHistory(parts_.out).note_end(parts_.optimizer.steps(), RunState::kFailed, loss.cause);
  FolderLock::unsign(parts_.out, launch_);
  std::error_code ignored;
  std::filesystem::remove_all(shares_folder_, ignored);
  log::alert(fmt::format("{}; {}", loss.cause, *outcome));
  supervision::report(supervision::kRescued);
}

std::optional<WholeStep> Rescue::find_whole_step() const {
  if (!spares_) return parts_.optimizer.strategy().last_whole_step(parts_.optimizer.steps());
  if (!spares_->has_any()) return WholeStep{first_step_};
  for (const Stopwatch waiting; waiting.elapsed() < time_to_save();
       std::this_thread::sleep_for(kTick)) {
    if (std::optional<WholeStep> whole = spares_->assemble(shares_folder_)) return whole;
  }
  return std::nullopt;
}

std::optional<std::string> Rescue::save(const Prepare& prepare) const {
  const std::optional<WholeStep> whole = find_whole_step();
  if (!whole) {
    const bool could_spare = !spares_ && parts_.optimizer.strategy().updated_shards() != nullptr;
    return fmt::format("a share of the state is gone, {}{}", kFallBack,
                       could_spare ? "; --spare-copies 1 would keep it" : "");
  }
  if (is_spoilt_ && !spares_) throw Error("its GPU has gone on without the other ranks' gradients");
  if (whole->step == first_step_) return "this launch has finished no step";
  std::optional<CheckpointOptions> options = prepare(whole->step);
  if (!options) return std::nullopt;
  if (has_checkpoint(parts_.out, whole->step))
    return fmt::format("step {} is saved already", whole->step);

  // A survivor that was cut off may get here after the next launch has begun. Its checkpoint does
  // no harm then, but older weights would, and so would removing that launch's partial files.
  Snapshot snapshot(parts_.model, parts_.optimizer, std::move(*options), *whole);
  snapshot.write_checkpoint(parts_.out);
  report_saved(parts_.out);
  if (owns_folder()) snapshot.write_weights(parts_.out / run_files::kWeights);
  return fmt::format("rank {} has saved step {}", parts_.group.rank(), whole->step);
}

}  // namespace halay
