#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace halay::tokenizer {

/// The tables of byte-pair encoding.
struct BpeTables {
  struct Merge {
    /// The merge of the lowest rank comes first.
    std::int32_t rank = 0;
    std::int32_t id = 0;
  };

  static std::uint64_t key_of(std::int32_t left, std::int32_t right) {
    return static_cast<std::uint64_t>(left) << 32U | static_cast<std::uint32_t>(right);
  }

  /// This has each byte's token, if the vocabulary has one.
  std::array<std::optional<std::int32_t>, 256> byte_ids;
  std::unordered_map<std::uint64_t, Merge> merges;
  /// A word that is listed here is one token, whatever the merges would make of it.
  std::unordered_map<std::string, std::int32_t> whole_words;
  /// A byte without a token becomes this one, or else is dropped.
  std::optional<std::int32_t> unknown_id;
  /// Whether a run of such bytes becomes one token.
  bool fuses_unknown = false;
};

/// Turns words into ids, and remembers those of recent words. Each thread needs its own.
class WordEncoder {
 public:
  /// `tables` outlive this object.
  explicit WordEncoder(const BpeTables& tables) : tables_(tables), cache_(kCachedWords) {}

  /// Appends the ids of a word, which is not empty. It takes O(n log n) time for n bytes.
  void encode(std::string_view word, std::vector<std::int32_t>& ids);

 private:
  static constexpr std::size_t kCachedWords = 1 << 16;

  struct alignas(64) CachedWord {
    std::uint8_t byte_count = 0;
    std::uint8_t id_count = 0;
    std::array<char, 26> bytes{};
    std::array<std::int32_t, 9> ids{};
  };

  /// The tokens of a word form a linked list. One that has been merged away has the id -1.
  struct Symbol {
    std::int32_t id;
    std::int32_t previous;
    std::int32_t next;
  };

  struct Candidate {
    std::int32_t rank;
    std::int32_t place;
    std::int32_t id;

    bool operator>(const Candidate& other) const {
      return rank != other.rank ? rank > other.rank : place > other.place;
    }
  };

  void start_from_bytes(std::string_view word);
  /// Returns the merge of the symbol at `place` with the next one, or null.
  const BpeTables::Merge* merge_at(std::int32_t place) const;
  void propose(std::int32_t place);
  void merge_word(std::string_view word, std::vector<std::int32_t>& ids);

  const BpeTables& tables_;
  std::vector<CachedWord> cache_;
  std::vector<Symbol> symbols_;
  std::vector<Candidate> heap_;
};

/// Lends encoders to threads, so that their caches last from call to call.
class EncoderPool {
 public:
  std::unique_ptr<WordEncoder> take(const BpeTables& tables);
  void give_back(std::unique_ptr<WordEncoder> encoder);

 private:
  std::mutex mutex_;
  std::vector<std::unique_ptr<WordEncoder>> idle_;
};

}  // namespace halay::tokenizer
