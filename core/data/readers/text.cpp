#include "core/data/readers/text.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>
#include <utility>

#include "core/base/checksum.h"
#include "core/base/files.h"
#include "core/base/text.h"
#include "core/data/readers/readers.h"
#include "core/data/words.h"
#include "core/io/encoding.h"
#include "halay/base/errors.h"

namespace halay::readers {
namespace {

/// Sample i is the window of ids that starts at word i.
class Windows final : public TensorDataset {
 public:
  Windows(std::vector<std::int32_t> ids, std::int64_t window)
      : ids_(std::move(ids)), window_(window) {}

  std::int64_t size() const override { return std::ssize(ids_) - window_; }

  std::vector<TensorSpec> tensors() const override {
    return {{TensorSpec::kInput, {window_}, DataType::kInt32}};
  }

  void read_tensors(std::int64_t index, std::span<const BufferView> sample) const override {
    std::copy_n(&ids_[index], window_, sample[0].as<std::int32_t>().begin());
  }

  std::string fingerprint() const override {
    // Stored runs hold the checksum of the ids as float32.
    const std::vector<float> floats(ids_.begin(), ids_.end());
    return Checksum().add(std::as_bytes(std::span(floats))).text();
  }

 private:
  std::vector<std::int32_t> ids_;
  std::int64_t window_;
};

}  // namespace

TextSource::TextSource(std::string_view text, const DataOptions& options, std::int64_t window)
    : window_(window) {
  std::unordered_map<std::string, std::int32_t> places;
  for_each_word(text, [&](std::string_view word) {
    const auto [entry, is_new] = places.try_emplace(std::string(word), words_.size());
    if (is_new) words_.push_back(entry->first);
    text_.push_back(entry->second);
  });
  if (Request{options}.format() > 1 || size() < 1) return;
  const std::optional<Schema>& earlier = Request{options}.earlier();
  format_1_vocabulary_ =
      earlier ? earlier->class_names : vocabulary(all_rows(size()), options.min_count);
  const std::vector<std::int32_t> ids = ids_in(format_1_vocabulary_);
  words_cut_ = static_cast<std::int64_t>(
      std::erase_if(text_, [&](std::int32_t place) { return ids[place] == 0; }));
}

std::string TextSource::fingerprint() const {
  Checksum content;
  for (const std::string& word : words_)
    content.add(std::as_bytes(std::span(word.c_str(), word.size() + 1)));
  return content.add(std::as_bytes(std::span(text_))).text();
}

Digests TextSource::digests(const Workers& /*workers*/) const {
  // Neighbouring windows share their words, so a text is never split by sample.
  const std::string content = fingerprint();
  return std::vector{Checksum::of(std::as_bytes(std::span(content)))};
}

std::vector<std::string> TextSource::vocabulary(const Rows& rows, std::int64_t min_count) const {
  std::vector<std::int64_t> uses(words_.size());
  std::vector<std::int32_t> order;
  std::int64_t at = 0;
  for (const std::int64_t row : rows) {
    for (at = std::max(at, row); at <= row + window_; ++at) {
      if (uses[text_[at]]++ == 0) order.push_back(text_[at]);
    }
  }
  std::stable_sort(order.begin(), order.end(),
                   [&](std::int32_t left, std::int32_t right) { return uses[left] > uses[right]; });
  std::vector<std::string> kept{kUnknownWord};
  for (const std::int32_t place : order) {
    if (uses[place] >= min_count) kept.push_back(words_[place]);
  }
  return kept;
}

void TextSource::fit(const Rows& rows, const DataOptions& options, const Workers& /*workers*/,
                     Schema& schema) const {
  std::vector<std::string>& words = schema.class_names;
  if (schema.format == 1) {
    words = format_1_vocabulary_;
  } else if (options.initial) {
    words = options.initial->class_names;
  } else {
    words = vocabulary(rows, options.min_count);
    // Foreign weights show only their vocabulary's size, and so which part of the text gave it.
    const std::int64_t outputs = std::max(options.classes, options.likely_classes);
    if (options.classes > 0 || (outputs > 0 && std::ssize(words) != outputs)) {
      for (const Rows& part : {all_rows(size()), hold_out_end(size(), 0.1).train}) {
        std::vector<std::string> other = vocabulary(part, options.min_count);
        if (std::ssize(other) == outputs) words = std::move(other);
      }
    }
  }
  if (words.size() < 2) {
    throw InputError(fmt::format(
        "the training text uses no word {} times or more; lower --min-count", options.min_count));
  }
  words[0] = kUnknownWord;
  schema.classes = std::ssize(words);
  schema.sample = {window_};
}

std::vector<std::int32_t> TextSource::ids_in(const std::vector<std::string>& vocabulary) const {
  std::unordered_map<std::string_view, std::int32_t> by_word;
  for (std::size_t id = 1; id < vocabulary.size(); ++id) by_word.emplace(vocabulary[id], id);
  std::vector<std::int32_t> ids(words_.size());
  for (std::size_t place = 0; place < words_.size(); ++place) {
    if (const auto found = by_word.find(words_[place]); found != by_word.end())
      ids[place] = found->second;
  }
  return ids;
}

std::vector<std::int32_t> TextSource::text_as_ids(const Schema& schema) const {
  const std::vector<std::int32_t> ids = ids_in(schema.class_names);
  std::vector<std::int32_t> text(text_.size());
  std::transform(text_.begin(), text_.end(), text.begin(),
                 [&](std::int32_t place) { return ids[place]; });
  return text;
}

DatasetPointer TextSource::read_as(const Schema& schema) const {
  return std::make_shared<Windows>(text_as_ids(schema), window_);
}

std::vector<double> TextSource::labels(const Schema& schema) const {
  const std::vector<std::int32_t> text = text_as_ids(schema);
  return {text.begin() + window_, text.end()};
}

std::vector<std::string> TextSource::remarks(const Schema& schema) const {
  const std::vector<std::int32_t> text = text_as_ids(schema);
  const std::int64_t unknown = words_cut_ + std::count(text.begin(), text.end(), 0);
  const std::int64_t all = words_cut_ + std::ssize(text);
  if (unknown == 0) return {};
  return {fmt::format("{} of {} words ({:.1f}%) are unknown to the vocabulary, and are {}", unknown,
                      all, 100 * static_cast<double>(unknown) / static_cast<double>(all),
                      schema.format == 1 ? "cut out, as when these weights were trained"
                                         : fmt::format("read and scored as {}", kUnknownWord))};
}

RowSplit TextSource::fold(double share, std::int64_t folds, std::int64_t fold) const {
  const auto end = static_cast<std::int64_t>(static_cast<double>(text_.size()) * share);
  // The first words can be targets only of short windows.
  const std::int64_t begin = end / 50;
  const Range part = share_of(end - begin, folds, fold);
  RowSplit split;
  for (std::int64_t target = window_; target < end; ++target) {
    const std::int64_t place = target - begin;
    if (place >= part.begin && place < part.end) split.validation.push_back(target - window_);
    if (place < part.begin || place >= part.end + window_) split.train.push_back(target - window_);
  }
  return split;
}

double TextSource::unknown_word_loss(const Rows& rows, const Schema& schema) const {
  const std::vector<std::int32_t> ids = ids_in(schema.class_names);
  const auto targets = std::count_if(
      rows.begin(), rows.end(), [&](std::int64_t row) { return ids[text_[row + window_]] == 0; });
  if (targets == 0) return 0;
  return std::log(std::count(ids.begin(), ids.end(), 0)) * static_cast<double>(targets) /
         static_cast<double>(rows.size());
}

RawData read_words(std::string bytes, const Path& path, const Request& request) {
  const DataOptions& options = request.options;
  const std::int64_t window = options.known ? options.known->sample[0] : options.window;
  const std::string text = decode_data(std::exchange(bytes, {}), path, options.encoding);
  const auto source = std::make_shared<TextSource>(text, options, window);
  if (source->size() < 1) {
    reject_file(path, fmt::format("has {}{}, too few for a window of {}",
                                  counted(source->size() + window, "word"),
                                  request.format() == 1 ? " that the model knows" : "", window));
  }
  return {.train = RawSplit{path, source, {.source = path}}};
}

}  // namespace halay::readers
