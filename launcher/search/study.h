#pragma once

#include <nlohmann/json.hpp>

#include <string>
#include <vector>

#include "halay/models/definition.h"
#include "launcher/settings/flags.h"

namespace halay::search {

/// Every trial that a search's folder has had, each under a number that lasts. The folder keeps
/// copies of their model files, so that any of them can be trained again. Only rank 0 has one.
class Study {
 public:
  struct Entry {
    /// This has all that decides the trial's result, except what all trials share.
    nlohmann::json key;
    /// The searched keys and the trial's values, as the space file spells them.
    nlohmann::ordered_json settings;
    std::int64_t number = 0;
  };

  /// `wanted` are this launch's trials, and `models` their models. `recorded` are the keys that
  /// have results, which is all that a folder of format 1 knows of its trials.
  Study(Path folder, std::vector<Entry> wanted, const std::vector<models::Definition>& models,
        const std::vector<nlohmann::json>& recorded);

  /// Returns this launch's trials in their order, and then the others.
  const std::vector<Entry>& trials() const { return trials_; }

  /// Returns the flags that a trial's key stands for.
  Flags flags_of(std::int64_t trial) const;

  /// Returns the text that identifies a model file in a key.
  static std::string key_of(const models::Definition& model);

 private:
  std::vector<Entry> read_list() const;
  std::vector<Entry> list_from(const std::vector<nlohmann::json>& recorded) const;
  Path model_copy(const nlohmann::json& key) const;

  Path folder_;
  std::vector<Entry> trials_;
};

}  // namespace halay::search
