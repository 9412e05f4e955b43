#pragma once

#include <nlohmann/json.hpp>

#include <map>
#include <string>
#include <vector>

#include "launcher/search/journal.h"
#include "launcher/search/space.h"

namespace halay::search {

/// Every trial that a search's folder has had. A trial's index lasts, and its number is one higher.
/// Only rank 0 has a study.
class Study {
 public:
  struct Entry {
    /// This has all that decides the trial's result, except what all trials share.
    nlohmann::json key;
    /// The searched keys and the trial's values, as the space file spells them.
    nlohmann::ordered_json settings;
  };

  /// Opens the folder's list of trials, and tells `journal` of each. A folder of format 1 has no
  /// list, and gets one from those recorded keys that `can_train`, unless all are among `wanted`.
  Study(const Path& folder, Journal& journal, const std::vector<Entry>& wanted,
        const std::function<bool(const nlohmann::json&)>& can_train);

  const std::vector<Entry>& trials() const { return trials_; }

  /// Returns the entries' indices. Those that are new are on the disk when this returns.
  std::vector<std::int64_t> add(const std::vector<Entry>& entries);

 private:
  void read_list();
  void keep(const Entry& entry);

  Path path_;
  Journal& journal_;
  std::vector<Entry> trials_;
  std::map<std::string, std::int64_t> indices_;
};

/// Returns a candidate as an entry's `settings`.
nlohmann::ordered_json settings_of(const Space& space, const Candidate& candidate);
/// Returns the values that `settings` has for the keys of `space`.
Candidate candidate_of(const Space& space, const nlohmann::ordered_json& settings);

}  // namespace halay::search
