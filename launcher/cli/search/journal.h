#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/base/folder_lock.h"
#include "launcher/cli/search/unit.h"

namespace halay::cli {

/// A search's folder, as rank 0 holds it: the results so far, and the states that halving goes on
/// from. It knows a trial by its settings, so a changed space keeps what still applies.
class Journal {
 public:
  /// `identity` is a JSON object of all that every trial depends on, and `trials` are their own
  /// settings. Throws InputError if the folder holds anything else.
  Journal(Path folder, const nlohmann::json& identity, std::vector<nlohmann::json> trials);

  /// Null if it has not run.
  const UnitResult* find(const Unit& unit) const;
  /// It is on the disk when this returns. `state` may be empty.
  void record(const Unit& unit, const UnitResult& result, const std::string& state);

  /// Empty if there is none, or it is damaged. The unit then starts afresh, to the same result.
  std::string state_after(const Unit& unit) const;
  void drop_state(const Unit& unit) const;
  void drop_all_states() const;

 private:
  void claim(const nlohmann::json& identity);
  void read_results();
  nlohmann::json key_of(const Unit& unit) const;
  Path state_path(const Unit& unit) const;

  Path folder_;
  std::vector<nlohmann::json> trials_;
  std::optional<FolderLock> lock_;
  std::optional<File> lines_;
  std::map<std::string, UnitResult> results_;
};

}  // namespace halay::cli
