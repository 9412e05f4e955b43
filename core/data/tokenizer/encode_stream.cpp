#include "core/data/tokenizer/encode_stream.h"

#include <algorithm>
#include <atomic>
#include <deque>
#include <future>

#include "core/base/log.h"
#include "core/base/text.h"
#include "core/io/unicode.h"

namespace halay {
namespace {

using Ids = std::vector<std::int32_t>;

constexpr std::size_t kLeastPartBytes = 1 << 19;
/// Merging one word takes about 40 times its size in memory.
constexpr std::size_t kMostPartBytes = 32 << 20;

struct Part {
  std::string text;
  std::int64_t first_line = 1;
};

/// Cuts a text into parts that can be encoded apart.
class PartReader {
 public:
  PartReader(TextStream& stream, const Tokenizer& tokenizer)
      : stream_(stream), tokenizer_(tokenizer) {}

  /// The part is empty at the end.
  Part next() {
    std::size_t cut = 0;
    while (cut == 0 && stream_.append_to(rest_)) {
      if (rest_.size() >= kLeastPartBytes) cut = tokenizer_.find_cut(rest_);
      if (cut == 0 && rest_.size() > kMostPartBytes) {
        reject_file(stream_.path(),
                    fmt::format("from line {} on, the tokenizer finds no end of a word in {} MiB",
                                line_, kMostPartBytes >> 20));
      }
    }
    if (cut == 0) cut = rest_.size();
    Part part{std::move(rest_), line_};
    rest_ = part.text.substr(cut);
    part.text.resize(cut);
    line_ += std::count(part.text.begin(), part.text.end(), '\n');
    return part;
  }

  bool is_drained() const { return rest_.empty(); }

 private:
  TextStream& stream_;
  const Tokenizer& tokenizer_;
  std::string rest_;
  std::int64_t line_ = 1;
};

/// A folder of such texts gets only one line.
void remark_on_returns(const Path& path) {
  static std::atomic_flag has_remarked;
  if (has_remarked.test_and_set()) return;
  log::info(
      fmt::format("{} has carriage returns, as in CRLF, and they count as text", path.string()));
}

}  // namespace

void require_in_vocabulary(std::span<const std::int32_t> ids, const Tokenizer& tokenizer,
                           std::int64_t vocabulary) {
  if (tokenizer.size() <= vocabulary) return;
  std::size_t offset = 0;
  for (const std::int32_t id : ids) {
    if (id >= vocabulary) {
      throw TextError(fmt::format("the token {} has id {}, but the model's ids run from 0 to {}",
                                  quoted_start(tokenizer.bytes_of(id)), id, vocabulary - 1),
                      offset);
    }
    offset += tokenizer.bytes_of(id).size();
  }
}

void encode_stream(TextStream& text, const Tokenizer& tokenizer, std::int64_t vocabulary,
                   int threads, const std::function<void(std::span<const std::int32_t>)>& take) {
  const auto encode = [&](const Part& part) {
    try {
      Ids ids = tokenizer.encode(part.text);
      require_in_vocabulary(ids, tokenizer, vocabulary);
      return ids;
    } catch (const TextError& error) {
      const std::string_view before = std::string_view(part.text).substr(0, error.offset());
      const std::int64_t line = part.first_line + std::count(before.begin(), before.end(), '\n');
      reject_file(text.path(), fmt::format("line {}: {}", line, error.what()));
    }
  };
  PartReader reader(text, tokenizer);
  std::deque<std::future<Ids>> running;
  for (Part part = reader.next(); !part.text.empty(); part = reader.next()) {
    if (running.empty() && part.text.find('\r') != std::string::npos)
      remark_on_returns(text.path());
    // A short text is not worth a thread.
    const bool is_alone = running.empty() && reader.is_drained();
    Ids oldest;
    if (std::ssize(running) >= std::max(threads, 1)) {
      oldest = running.front().get();
      running.pop_front();
    }
    running.push_back(
        std::async(is_alone ? std::launch::deferred : std::launch::async, encode, std::move(part)));
    if (!oldest.empty()) take(oldest);
  }
  for (std::future<Ids>& ids : running) take(ids.get());
}

}  // namespace halay
