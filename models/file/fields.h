#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/io/toml_file.h"

namespace halay::models {

/// Reads one table of a model file. Each mistake throws an InputError with its line. Underscores
/// in a key count as hyphens.
class Fields {
 public:
  /// `subject`, such as "layer fc1: ", goes into each message.
  /// With `values`, a text "$name" stands for its entry of that name.
  Fields(const toml::table& table, Path path, std::string subject = "",
         const toml::table* values = nullptr);

  void set_subject(std::string subject) { subject_ = std::move(subject); }

  /// Returns null if the key is not there.
  const toml::node* find(const std::string& key);

  /// Without a default, the key is required.
  std::int64_t integer(const std::string& key, std::optional<std::int64_t> otherwise,
                       std::int64_t least = 1);
  /// The number must be at least 0.
  std::optional<double> number(const std::string& key);
  bool truth(const std::string& key, bool otherwise);
  std::string text(const std::string& key, std::string otherwise);
  std::string choice(const std::string& key, const std::vector<std::string>& choices,
                     std::optional<std::string> otherwise);
  /// The key may hold one text, or a list of them.
  std::vector<std::string> texts(const std::string& key);

  /// Throws for a key that nothing has asked for.
  void finish() const;

  /// Throws an error with the line of `key`, or with that of the table if the key is not there.
  [[noreturn]] void reject(const std::string& key, std::string_view cause) const;

 private:
  const toml::table& table_;
  Path path_;
  std::string subject_;
  const toml::table* values_;
  std::map<std::string, const toml::node*> nodes_;
  std::vector<std::string> asked_;
};

}  // namespace halay::models
