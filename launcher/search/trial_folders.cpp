#include "launcher/search/trial_folders.h"

#include <algorithm>

#include "core/base/text.h"
#include "core/checkpoint/run_files.h"
#include "core/checkpoint/snapshot.h"
#include "halay/base/errors.h"

namespace halay::search {

namespace fs = std::filesystem;

TrialFolders::TrialFolders(Path out, const Rules& rules, const Journal& journal,
                           std::optional<std::int64_t> kept)
    : out_(std::move(out)), rules_(rules), journal_(journal), standings_(rules, journal) {
  if (fs::exists(out_ / "states")) adopt_states();
  std::vector<std::int64_t> holders;
  for (std::int64_t trial = 0; trial < journal.trials(); ++trial) {
    if (standings_.status_of(trial).status == TrialStatus::Status::kFinished && has_weights(trial))
      holders.push_back(trial);
  }
  most_kept_ = kept.value_or(std::max<std::int64_t>(std::ssize(holders), 1));
  for (const std::int64_t trial : holders) release(trial);
}

Path TrialFolders::folder_of(std::int64_t trial, std::int64_t run) const {
  const Path folder = folder_of_trial(trial);
  return rules_.runs() > 1 ? folder / rules_.name_of_run(run, '-', "-") : folder;
}

bool TrialFolders::has_begun(std::int64_t trial) const {
  return !journal_.results_of(trial).empty() || fs::exists(out_ / folder_of(trial, 0));
}

bool TrialFolders::has_checkpoint(std::int64_t trial) const {
  return fs::exists(out_ / folder_of(trial, 0) / run_files::kCheckpoints);
}

bool TrialFolders::has_weights(std::int64_t trial) const {
  const Path folder = out_ / folder_of(trial, 0);
  return fs::exists(folder / run_files::kWeights) || fs::exists(folder / kCommandFiles);
}

void TrialFolders::remove(std::int64_t trial, std::initializer_list<const char*> names) const {
  std::error_code ignored;
  for (std::int64_t run = 0; run < rules_.runs(); ++run) {
    for (const char* name : names) fs::remove_all(out_ / folder_of(trial, run) / name, ignored);
  }
}

void TrialFolders::release(std::int64_t trial) {
  if (std::ranges::count(kept_, trial, &TrialStatus::trial) > 0) return;
  remove(trial, {run_files::kCheckpoints});
  TrialStatus status = standings_.status_of(trial);
  const bool competes = status.status == TrialStatus::Status::kFinished && has_weights(trial);
  const std::optional<std::int64_t> loser =
      competes ? standings_.insert(kept_, std::move(status), most_kept_) : trial;
  if (loser) remove(*loser, {run_files::kWeights, kCommandFiles});
}

void TrialFolders::adopt_states() const {
  const auto adopt = [&](const Task& task) {
    const Path state = journal_.state_path(task);
    try {
      const Path path = checkpoint_path(out_ / folder_of(task.trial, task.run),
                                        as_checkpoint(open_safetensors(state), state).step);
      make_folder(path.parent_path());
      fs::rename(state, path);
    } catch (const InputError&) {
      return;  // Without its state, the next task starts afresh and reaches the same result.
    }
  };
  for (std::int64_t trial = 0; trial < journal_.trials(); ++trial) {
    for (const auto& [divisor, runs] : journal_.results_of(trial)) {
      for (const auto& [run, result] : runs) adopt({trial, run, divisor});
    }
  }
  // The folder stays if it has states of trials that this study does not list.
  std::error_code ignored;
  fs::remove(out_ / "states", ignored);
}

}  // namespace halay::search
