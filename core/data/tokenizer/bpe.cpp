#include "core/data/tokenizer/bpe.h"

#include <algorithm>
#include <functional>

#include "halay/data/tokenizer.h"

namespace halay::tokenizer {

void WordEncoder::encode(std::string_view word, std::vector<std::int32_t>& ids) {
  // A word may lie in either of two neighbours, so that two frequent words never evict each other.
  const std::size_t slot = std::hash<std::string_view>()(word) % kCachedWords;
  for (const std::size_t place : {slot, slot ^ 1U}) {
    const CachedWord& cached = cache_[place];
    if (word != std::string_view(cached.bytes.data(), cached.byte_count)) continue;
    for (std::size_t i = 0; i < cached.id_count; ++i) ids.push_back(cached.ids[i]);
    return;
  }
  const std::size_t first = ids.size();
  merge_word(word, ids);
  const std::size_t count = ids.size() - first;
  CachedWord& cached = cache_[slot];
  if (word.size() > cached.bytes.size() || count > cached.ids.size()) return;
  if (cached.byte_count > 0) cache_[slot ^ 1U] = cached;
  cached.byte_count = static_cast<std::uint8_t>(word.size());
  cached.id_count = static_cast<std::uint8_t>(count);
  std::copy(word.begin(), word.end(), cached.bytes.begin());
  std::copy_n(ids.data() + first, count, cached.ids.begin());
}

void WordEncoder::start_from_bytes(std::string_view word) {
  if (word.size() >= INT32_MAX) throw TextError("a word is longer than 2 GiB", 0);
  symbols_.clear();
  bool was_unknown = false;
  for (const unsigned char byte : word) {
    const std::optional<std::int32_t> known = tables_.byte_ids[byte];
    const bool is_dropped =
        !known && (!tables_.unknown_id || (tables_.fuses_unknown && was_unknown));
    was_unknown = !known;
    if (is_dropped) continue;
    const auto place = static_cast<std::int32_t>(symbols_.size());
    symbols_.push_back({known ? *known : *tables_.unknown_id, place - 1, place + 1});
  }
  if (!symbols_.empty()) symbols_.back().next = -1;
}

const BpeTables::Merge* WordEncoder::merge_at(std::int32_t place) const {
  if (place < 0 || symbols_[place].id < 0 || symbols_[place].next < 0) return nullptr;
  const Symbol& left = symbols_[place];
  const auto found = tables_.merges.find(BpeTables::key_of(left.id, symbols_[left.next].id));
  return found == tables_.merges.end() ? nullptr : &found->second;
}

void WordEncoder::propose(std::int32_t place) {
  const BpeTables::Merge* merge = merge_at(place);
  if (merge == nullptr) return;
  heap_.push_back({merge->rank, place, merge->id});
  std::push_heap(heap_.begin(), heap_.end(), std::greater());
}

void WordEncoder::merge_word(std::string_view word, std::vector<std::int32_t>& ids) {
  if (!tables_.whole_words.empty()) {
    const auto whole = tables_.whole_words.find(std::string(word));
    if (whole != tables_.whole_words.end()) return ids.push_back(whole->second);
  }
  start_from_bytes(word);
  for (std::int32_t place = 0; place < std::ssize(symbols_); ++place) propose(place);
  while (!heap_.empty()) {
    std::pop_heap(heap_.begin(), heap_.end(), std::greater());
    const Candidate best = heap_.back();
    heap_.pop_back();
    // A merge beside this pair may have changed it since it was proposed.
    const BpeTables::Merge* merge = merge_at(best.place);
    if (merge == nullptr || merge->id != best.id) continue;
    Symbol& left = symbols_[best.place];
    Symbol& right = symbols_[left.next];
    left.id = best.id;
    left.next = right.next;
    right.id = -1;
    if (left.next >= 0) symbols_[left.next].previous = best.place;
    propose(left.previous);
    propose(best.place);
  }
  for (const Symbol& symbol : symbols_) {
    if (symbol.id >= 0) ids.push_back(symbol.id);
  }
}

std::unique_ptr<WordEncoder> EncoderPool::take(const BpeTables& tables) {
  const std::lock_guard lock(mutex_);
  if (idle_.empty()) return std::make_unique<WordEncoder>(tables);
  std::unique_ptr<WordEncoder> encoder = std::move(idle_.back());
  idle_.pop_back();
  return encoder;
}

void EncoderPool::give_back(std::unique_ptr<WordEncoder> encoder) {
  const std::lock_guard lock(mutex_);
  idle_.push_back(std::move(encoder));
}

}  // namespace halay::tokenizer
