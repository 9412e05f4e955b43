#include <algorithm>

#include "core/base/checksum.h"
#include "core/base/in_threads.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "core/data/hold_out.h"
#include "core/data/tokenizer/encode_stream.h"
#include "core/data/tokens/corpus.h"
#include "core/data/tokens/json_lines.h"

namespace halay::tokens {
namespace {

struct Sample {
  /// The prompt, the completion and the end id.
  std::vector<std::int32_t> ids;
  std::int64_t prompt_tokens = 0;

  /// Returns the places in a window whose targets count. No place predicts the first token.
  Range scored(std::int64_t window) const {
    return {std::max<std::int64_t>(prompt_tokens - 1, 0), std::min(std::ssize(ids) - 1, window)};
  }
};

using Samples = std::shared_ptr<const std::vector<Sample>>;

/// Samples are padded on the right, where causal attention needs no mask.
class PaddedSamples final : public TensorDataset {
 public:
  PaddedSamples(Samples samples, Rows rows, std::string content, const Schema& schema)
      : samples_(std::move(samples)),
        rows_(std::move(rows)),
        content_(std::move(content)),
        window_(schema.sample[0]),
        vocabulary_(schema.classes) {}

  std::int64_t size() const override { return std::ssize(rows_); }

  std::vector<TensorSpec> tensors() const override {
    return {{TensorSpec::kInput, {window_}, DataType::kInt32, vocabulary_},
            {TensorSpec::kTarget, {window_}, DataType::kInt32, vocabulary_},
            {TensorSpec::kWeight, {window_}}};
  }

  void read_tensors(std::int64_t index, std::span<const BufferView> tensors) const override {
    const Sample& sample = (*samples_)[rows_[index]];
    const Range scored = sample.scored(window_);
    const std::int64_t last = std::ssize(sample.ids) - 1;
    const std::span inputs = tensors[0].as<std::int32_t>();
    const std::span targets = tensors[1].as<std::int32_t>();
    const std::span weights = tensors[2].as<float>();
    for (std::int64_t place = 0; place < window_; ++place) {
      inputs[place] = sample.ids[std::min(place, last)];
      targets[place] = sample.ids[std::min(place + 1, last)];
      weights[place] = place >= scored.begin && place < scored.end ? 1.0F : 0.0F;
    }
  }

  std::string fingerprint() const override {
    return fmt::format("{} of up to {} out of {}", counted(size(), "sample"),
                       counted(window_, "token"), content_);
  }

  std::string name_of(std::int64_t index) const override { return std::to_string(rows_[index]); }

 private:
  Samples samples_;
  Rows rows_;
  std::string content_;
  std::int64_t window_;
  std::int64_t vocabulary_;
};

class LineCorpus final : public Corpus {
 public:
  LineCorpus(Path origin, std::vector<Sample> samples, bool labels)
      : origin_(std::move(origin)),
        samples_(std::make_shared<const std::vector<Sample>>(std::move(samples))),
        labels_(labels) {
    for (const Sample& sample : *samples_) {
      digests_.push_back(Checksum::of(std::as_bytes(std::span(sample.ids))) + sample.prompt_tokens);
      longest_ = std::max(longest_, std::ssize(sample.ids) - 1);
    }
    content_ = fmt::format("{} with checksum {}", counted(std::ssize(digests_), "line"),
                           Checksum().add(std::as_bytes(std::span(digests_))).text());
  }

  std::string fingerprint() const override { return identity_of(digests_); }
  std::int64_t vocabulary_needed() const override { return 0; }
  std::int64_t wanted_window() const override { return round_up(longest_, 8); }
  std::int64_t longest_window(double /*share*/) const override { return INT64_MAX; }

  DatasetPointer samples(const Schema& schema) const override {
    const std::int64_t window = schema.sample[0];
    const std::int64_t count = std::ssize(*samples_);
    std::int64_t cut = 0;
    std::int64_t unscored = 0;
    for (const Sample& sample : *samples_) {
      cut += std::ssize(sample.ids) - 1 > window ? 1 : 0;
      unscored += labels_ && sample.scored(window).empty() ? 1 : 0;
    }
    if (unscored == count) {
      reject_file(origin_, fmt::format("no sample has a target within a window of {}; the longest "
                                       "needs --window {}",
                                       window, longest_));
    }
    if (cut > 0) {
      log::info(fmt::format(
          "{}: {} of {} cut to the window of {}; the longest needs {}", origin_.string(), cut,
          counted(count, "sample") + (cut == 1 ? " is" : " are"), window, longest_));
    }
    log_padding(window);
    if (unscored > 0) {
      log::warning(fmt::format("{}: the window holds no target of {}", origin_.string(),
                               counted(unscored, "sample")));
    }
    return padded(all_rows(count), schema);
  }

  Parts hold_out(Schema& schema) const override {
    RowSplit rows = halay::hold_out(digests_, {}, schema.hold_out);
    // A validation split without a target could not be scored.
    const auto is_scored = [&](std::int64_t row) {
      return !(*samples_)[row].scored(schema.sample[0]).empty();
    };
    if (std::none_of(rows.validation.begin(), rows.validation.end(), is_scored)) return {};
    return {padded(std::move(rows.train), schema), padded(std::move(rows.validation), schema)};
  }

  Parts fold(const Schema& schema, std::int64_t folds, std::int64_t fold) const override {
    HoldOut rule = schema.hold_out;
    const Rows kept =
        rule.share > 0 ? halay::hold_out(digests_, {}, rule).train : all_rows(std::ssize(digests_));
    RowSplit rows = fold_by_content(kept, digests_, {}, folds, fold);
    return {padded(std::move(rows.train), schema), padded(std::move(rows.validation), schema)};
  }

 private:
  /// Every sample costs the time of the whole window, so a few long ones slow down all steps.
  void log_padding(std::int64_t window) const {
    std::vector<std::int64_t> lengths;
    lengths.reserve(samples_->size());
    for (const Sample& sample : *samples_) lengths.push_back(std::ssize(sample.ids) - 1);
    const auto most = lengths.begin() + (std::ssize(lengths) - 1) * 98 / 100;
    std::nth_element(lengths.begin(), most, lengths.end());
    const std::int64_t enough = round_up(std::max<std::int64_t>(*most, 1), 8);
    if (2 * enough > window) return;
    log::warning(
        fmt::format("{}: every sample is padded to {} tokens; --window {} holds 98% of them whole, "
                    "and takes less time",
                    origin_.string(), window, enough));
  }

  DatasetPointer padded(Rows rows, const Schema& schema) const {
    if (rows.empty()) return nullptr;
    return std::make_shared<PaddedSamples>(samples_, std::move(rows), content_, schema);
  }

  Path origin_;
  Samples samples_;
  bool labels_;
  std::vector<std::uint64_t> digests_;
  /// Unlike the fingerprint, this covers the samples' order.
  std::string content_;
  std::int64_t longest_ = 1;
};

Sample encode_line(const Line& line, const Path& path, const Vocabulary& vocabulary, bool labels) {
  const TextSample text = parse_sample(line, path, labels);
  try {
    const std::vector<std::int32_t> prompt = vocabulary.tokenizer->encode(text.prompt);
    const std::vector<std::int32_t> completion = vocabulary.tokenizer->encode(text.completion);
    Sample sample{.prompt_tokens = std::ssize(prompt)};
    sample.ids.reserve(prompt.size() + completion.size() + 1);
    for (const auto* part : {&prompt, &completion})
      sample.ids.insert(sample.ids.end(), part->begin(), part->end());
    require_in_vocabulary(sample.ids, *vocabulary.tokenizer, vocabulary.size);
    sample.ids.push_back(vocabulary.format.end_ids[0]);
    return sample;
  } catch (const TextError& error) {
    reject_file(path, fmt::format("line {}: {}", line.number, error.what()));
  }
}

}  // namespace

CorpusPointer read_json_lines(const SplitFiles& files, const Vocabulary& vocabulary,
                              const std::string& encoding, int threads, bool labels) {
  if (vocabulary.format.end_ids.empty()) {
    reject_file(files.origin,
                "holds JSON lines, whose samples end with the end-of-text token, but the model has "
                "none; a folder names it as eos_token_id, and gpt-mini has one only if it began on "
                "JSON lines");
  }
  std::vector<Sample> samples;
  for (const Path& path : files.paths) {
    TextStream stream(path, encoding);
    for_each_line(stream, [&](std::span<const Line> lines) {
      const std::int64_t first = std::ssize(samples);
      if (first > 0 && !lines.empty()) require_memory_for_ids(files.origin);
      samples.resize(first + lines.size());
      in_threads(std::ssize(lines),
                 std::clamp<std::int64_t>(std::ssize(lines) / 16, 1, std::max(threads, 1)),
                 [&](Range share) {
                   for (std::int64_t i = share.begin; i < share.end; ++i)
                     samples[first + i] = encode_line(lines[i], path, vocabulary, labels);
                 });
    });
  }
  if (samples.empty()) reject_file(files.origin, "holds no samples");
  return std::make_shared<LineCorpus>(files.paths.size() == 1 ? files.paths[0] : files.origin,
                                      std::move(samples), labels);
}

}  // namespace halay::tokens
