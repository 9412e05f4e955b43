#include "core/base/text.h"

#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "core/base/checksum.h"
#include "core/base/files.h"
#include "core/data/readers/readers.h"
#include "core/data/unicode.h"
#include "core/data/words.h"

namespace halay::readers {
namespace {

/// Sample i is the ids from i on.
class Windows final : public Dataset {
 public:
  Windows(std::vector<float> ids, std::int64_t window) : ids_(std::move(ids)), window_(window) {}

  std::int64_t size() const override { return std::ssize(ids_) - window_; }
  Shape sample_shape() const override { return {window_}; }
  std::int64_t classes() const override { return 0; }
  std::string fingerprint() const override {
    return Checksum().add(std::as_bytes(std::span(ids_))).text();
  }

  double read(std::int64_t index, std::span<float> sample) const override {
    std::copy_n(&ids_[index], window_, sample.begin());
    return 0;
  }

 private:
  std::vector<float> ids_;
  std::int64_t window_;
};

/// A text with its words numbered in order of first use.
struct Concordance {
  std::unordered_map<std::string, std::int32_t> numbers;
  std::vector<const std::string*> words;
  std::vector<std::int64_t> uses;
  std::vector<std::int32_t> text;

  void add(std::string_view word) {
    const auto [entry, is_new] = numbers.try_emplace(std::string(word), words.size());
    if (is_new) {
      words.push_back(&entry->first);
      uses.push_back(0);
    }
    ++uses[entry->second];
    text.push_back(entry->second);
  }

  /// By id. Id 0 pads, and is no word.
  std::vector<std::string> vocabulary(std::int64_t min_count) const {
    std::vector<std::size_t> order(words.size());
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(),
                     [&](std::size_t left, std::size_t right) { return uses[left] > uses[right]; });
    std::vector<std::string> kept{""};
    for (const std::size_t number : order) {
      if (uses[number] >= min_count) kept.push_back(*words[number]);
    }
    return kept;
  }

  /// Words that are not in `vocabulary` are dropped.
  std::vector<float> ids(const std::vector<std::string>& vocabulary) const {
    std::vector<float> id_of(words.size());
    for (std::size_t id = 1; id < vocabulary.size(); ++id) {
      if (const auto found = numbers.find(vocabulary[id]); found != numbers.end())
        id_of[found->second] = static_cast<float>(id);
    }
    std::vector<float> result;
    for (const std::int32_t number : text) {
      if (id_of[number] > 0) result.push_back(id_of[number]);
    }
    return result;
  }
};

}  // namespace

RawData read_words(std::string bytes, const Path& path, const Request& request) {
  const DataOptions& options = request.options;
  Concordance concordance;
  for_each_word(decode_text(std::move(bytes), path),
                [&](std::string_view word) { concordance.add(word); });

  RawData data;
  data.schema.class_names =
      options.known ? options.known->class_names : concordance.vocabulary(options.min_count);
  data.schema.classes = std::ssize(data.schema.class_names);
  const std::int64_t window = options.known ? options.known->sample[0] : options.window;
  std::vector<float> ids = concordance.ids(data.schema.class_names);
  if (std::ssize(ids) <= window) {
    reject_file(
        path, fmt::format("has {} {}, too few for a window of {}", counted(std::ssize(ids), "word"),
                          options.known ? "that the model knows"
                                        : fmt::format("used {} times or more", options.min_count),
                          window));
  }
  Labels labels{.source = path, .values = {ids.begin() + window, ids.end()}};
  data.train = {path, std::make_shared<Windows>(std::move(ids), window), std::move(labels)};
  return data;
}

}  // namespace halay::readers
