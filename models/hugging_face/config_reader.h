#pragma once

#include <nlohmann/json.hpp>

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "halay/base/path.h"

namespace halay::models::hugging_face {

/// Parses the text of one of a folder's JSON files. Throws InputError unless it is an object.
nlohmann::json parse_object(const std::string& text, const Path& path);

/// Returns the text of such a file, in the style that `save_pretrained` writes.
std::string file_text(const nlohmann::json& object);

/// Reads one JSON object of a Hugging Face folder. A null counts as a missing key. Each mistake
/// throws an InputError that names the file and the key.
class ConfigReader {
 public:
  /// `prefix`, such as "rope_scaling.", goes before each key in a message.
  ConfigReader(nlohmann::json object, Path path, std::string prefix = "")
      : object_(std::move(object)), path_(std::move(path)), prefix_(std::move(prefix)) {}

  /// Returns null if the key is missing.
  const nlohmann::json* find(const std::string& key);

  /// Without a default, the key is required.
  std::int64_t integer(const std::string& key, std::optional<std::int64_t> otherwise,
                       std::int64_t least = 1, std::int64_t most = 1 << 24);
  double positive(const std::string& key, std::optional<double> otherwise);
  /// The number must be at least 0, and below 1.
  double rate(const std::string& key, double otherwise);
  bool truth(const std::string& key, bool otherwise);
  std::string choice(const std::string& key, const std::vector<std::string>& choices,
                     std::optional<std::string> otherwise);
  /// The key may hold one token's id, or a list of them.
  std::vector<std::int32_t> ids(const std::string& key);
  /// Reads the side of a square, which may be one number, a pair, or a height and a width.
  std::int64_t side(const std::string& key, std::int64_t otherwise);
  /// A missing key gives a reader of an empty object.
  ConfigReader child(const std::string& key);

  /// Throws if the key has another value than the only one that halay implements.
  void require(const std::string& key, const nlohmann::json& value);
  /// Accepts keys that change nothing that halay computes.
  void allow(std::initializer_list<const char*> keys) { asked_.insert(keys.begin(), keys.end()); }
  /// Throws for a key that nothing has asked for, unless it is a note or turns something off.
  void finish() const;

  [[noreturn]] void reject(const std::string& key, std::string_view cause) const;

 private:
  nlohmann::json object_;
  Path path_;
  std::string prefix_;
  std::set<std::string> asked_;
};

}  // namespace halay::models::hugging_face
