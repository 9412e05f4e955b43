#include "core/data/rows.h"

#include <algorithm>
#include <bit>

namespace halay {

Rows::Rows(Range range) {
  for (std::int64_t row = range.begin; row < range.end; ++row) push_back(row);
}

void Rows::push_back(std::int64_t row) {
  words_.resize(row / kWordBits + 1, {0, size_});
  words_.back().bits |= std::uint64_t{1} << (row % kWordBits);
  ++size_;
}

std::int64_t Rows::operator[](std::int64_t place) const {
  const auto word = std::prev(std::partition_point(
      words_.begin(), words_.end(), [&](const Word& each) { return each.rows_before <= place; }));
  std::uint64_t bits = word->bits;
  for (std::int64_t skipped = word->rows_before; skipped < place; ++skipped) bits &= bits - 1;
  return (word - words_.begin()) * kWordBits + std::countr_zero(bits);
}

Rows Rows::thinned_to(std::int64_t most) const {
  if (size_ <= most) return *this;
  Rows some;
  for (std::int64_t part = 0; part < most; ++part)
    some.push_back((*this)[share_of(size_, most, part).begin]);
  return some;
}

std::int64_t Rows::first_from(std::int64_t row) const {
  for (; row / kWordBits < std::ssize(words_); row = round_up(row + 1, kWordBits)) {
    const std::uint64_t bits = words_[row / kWordBits].bits >> (row % kWordBits);
    if (bits != 0) return row + std::countr_zero(bits);
  }
  return row;
}

}  // namespace halay
