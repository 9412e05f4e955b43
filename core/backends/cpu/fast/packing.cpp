#include <bit>
#include <cstring>
#include <utility>

#include "core/backends/cpu/fast/product.h"

// Highway compiles this file once for each instruction set, and picks one at run time.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/backends/cpu/fast/packing.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace halay::cpu::HWY_NAMESPACE {
#include "core/backends/cpu/lanes-inl.h"
// The file below uses the helpers of lanes-inl.h, so it must come after it.
#include "core/backends/cpu/fast/panels-inl.h"

/// The elements of the depth that one packed word holds.
template <bool kPairs>
constexpr std::int64_t kPerWord = kPairs ? 2 : 1;

/// Returns the words at one step of the depth, from rows that run across the depth. `remaining`
/// counts the rows from this one on.
template <bool kPairs>
HWY_INLINE Vector words_across(const float* row, std::int64_t stride, std::int64_t remaining) {
  const Full d;
  if constexpr (kPairs) {
    return round_in_turn(hn::LoadU(d, row),
                         remaining > 1 ? hn::LoadU(d, row + stride) : hn::Zero(d));
  } else {
    return hn::LoadU(d, row);
  }
}

/// Returns the next kLanes words of a row that runs along the depth.
template <bool kPairs>
HWY_INLINE Vector words_along(const float* row) {
  if constexpr (kPairs) {
    return round_both(hn::LoadU(Full(), row), hn::LoadU(Full(), row + kLanes));
  } else {
    return hn::LoadU(Full(), row);
  }
}

/// This is like `words_along`, for the last `count` elements of a row. Zeros follow them.
template <bool kPairs>
HWY_INLINE Vector last_words(const float* row, std::int64_t count) {
  const Full d;
  // A masked load touches no other memory on AVX-512, where alone pairs are packed.
  const Vector first = hn::MaskedLoad(hn::FirstN(d, count), d, row);
  if constexpr (kPairs) {
    const auto second = hn::FirstN(d, std::max<std::int64_t>(count - kLanes, 0));
    return round_both(first, hn::MaskedLoad(second, d, row + kLanes));
  } else {
    return first;
  }
}

HWY_INLINE void transpose([[maybe_unused]] Line<kLanes>& square) {
#if HWY_TARGET == HWY_AVX2
  // Shuffles within 128-bit halves are the cheap ones, so only the last round crosses them.
  const Full d;
  unrolled<2>([&](auto /*round*/) HWY_ATTR {
    Line<kLanes> next;
    unrolled<kLanes / 2>([&](auto i) HWY_ATTR {
      const int first = i / 2 * 4 + i % 2;
      next[2 * i] = hn::InterleaveLower(d, square[first], square[first + 2]);
      next[2 * i + 1] = hn::InterleaveUpper(d, square[first], square[first + 2]);
    });
    unrolled<kLanes>([&](auto i) HWY_ATTR { square[i] = next[i]; });
  });
  unrolled<kLanes / 2>([&](auto i) HWY_ATTR {
    const Vector lower = hn::ConcatLowerLower(d, square[i + 4], square[i]);
    square[i + 4] = hn::ConcatUpperUpper(d, square[i + 4], square[i]);
    square[i] = lower;
  });
#elif HWY_TARGET != HWY_SCALAR
  // Each round puts the even elements before the odd ones, and log2(kLanes) rounds transpose.
  unrolled<std::countr_zero(unsigned{kLanes})>([&](auto /*round*/) HWY_ATTR {
    Line<kLanes> next;
    unrolled<kLanes / 2>([&](auto i) HWY_ATTR {
      next[i] = hn::ConcatEven(Full(), square[2 * i + 1], square[2 * i]);
      next[kLanes / 2 + i] = hn::ConcatOdd(Full(), square[2 * i + 1], square[2 * i]);
    });
    unrolled<kLanes>([&](auto i) HWY_ATTR { square[i] = next[i]; });
  });
#endif
}

/// Transposes a block of kLanes rows and `count` columns into one vector for each word.
template <bool kPairs>
HWY_INLINE void pack_transposed(const float* from, std::int64_t from_stride, std::int64_t count,
                                float* to, std::int64_t to_stride) {
  constexpr std::int64_t kColumns = kLanes * kPerWord<kPairs>;
  for (; count >= kColumns; count -= kColumns, from += kColumns, to += kLanes * to_stride) {
    Line<kLanes> square;
    unrolled<kLanes>([&](auto i)
                         HWY_ATTR { square[i] = words_along<kPairs>(from + i * from_stride); });
    transpose(square);
    unrolled<kLanes>([&](auto i) HWY_ATTR { hn::StoreU(square[i], Full(), to + i * to_stride); });
  }
  if constexpr (kPairs) {
    if (count == 0) return;
    Line<kLanes> square;
    for (int i = 0; i < kLanes; ++i) square[i] = last_words<kPairs>(from + i * from_stride, count);
    transpose(square);
    for (int i = 0; i < divide_up(count, 2); ++i) hn::StoreU(square[i], Full(), to + i * to_stride);
  } else {
    for (std::int64_t row = 0; row < count; ++row) {
      for (std::int64_t lane = 0; lane < kLanes; ++lane)
        to[row * to_stride + lane] = from[lane * from_stride + row];
    }
  }
}

template <bool kPairs>
void pack_panels(Matrix matrix, std::int64_t rows, std::int64_t columns, float* packed) {
  constexpr std::int64_t kStep = kPerWord<kPairs>;
  // A row-major matrix is packed a few rows at a time, so that the reads follow its rows.
  const std::int64_t at_once = matrix.column_stride == 1 ? 8 : rows;
  for (std::int64_t top = 0; top < rows; top += at_once) {
    const std::int64_t count = std::min(at_once, rows - top);
    for_each_panel(
        columns, [&](std::int64_t first, std::int64_t vectors, std::int64_t last) HWY_ATTR {
          const std::int64_t width = vectors * kLanes;
          for (std::int64_t column = 0; column < width; column += kLanes) {
            const float* from = matrix.from(top, first + std::min(column, last)).data;
            float* to = packed + first * divide_up(rows, kStep) + top / kStep * width + column;
            if (matrix.column_stride != 1) {
              pack_transposed<kPairs>(from, matrix.column_stride, count, to, width);
              continue;
            }
            for (std::int64_t row = 0; row < count; row += kStep, to += width) {
              hn::StoreU(words_across<kPairs>(from + row * matrix.row_stride, matrix.row_stride,
                                              count - row),
                         Full(), to);
            }
          }
        });
  }
}

void copy_any_matrix(Matrix matrix, std::int64_t rows, std::int64_t columns, float* to,
                     std::int64_t to_stride, ops::Write write) {
  const bool adds = write == ops::Write::kAdd;
  std::int64_t column = 0;
  if (matrix.column_stride == 1) {
    const bool is_far = std::max(matrix.row_stride, to_stride) >= 1024;
    for (std::int64_t row = 0; row < rows; ++row, to += to_stride) {
      const float* from = matrix.from(row, 0).data;
      // The hardware prefetcher does not follow short rows that lie far apart.
      constexpr std::int64_t kRowsAhead = 8;
      for (std::int64_t i = 0; is_far && i < columns; i += kLineElements) {
        if (matrix.row_stride > to_stride) {
          __builtin_prefetch(from + kRowsAhead * matrix.row_stride + i);
        } else {
          __builtin_prefetch(to + kRowsAhead * to_stride + i, 1);
        }
      }
      for_each_vector({0, columns}, [=](auto d, std::int64_t i) HWY_ATTR {
        const auto value = hn::LoadU(d, from + i);
        hn::StoreU(adds ? hn::Add(value, hn::LoadU(d, to + i)) : value, d, to + i);
      });
    }
    return;
  }
  for (; !adds && column + kLanes <= columns; column += kLanes)
    pack_transposed<false>(matrix.from(0, column).data, matrix.column_stride, rows, to + column,
                           to_stride);
  for (std::int64_t row = 0; column < columns && row < rows; ++row, to += to_stride) {
    for (std::int64_t i = column; i < columns; ++i)
      to[i] = *matrix.from(row, i).data + (adds ? to[i] : 0);
  }
}

/// Packs one step of the depth of a strip that has `rows` rows, or more if a later strip follows.
template <bool kPairs>
HWY_INLINE void pack_step(const float* from, std::int64_t stride, std::int64_t rows,
                          std::int64_t remaining_depth, float* to) {
  if constexpr (kPairs) {
    const Vector words =
        rows >= kLanes ? words_across<kPairs>(from, stride, remaining_depth)
                       : round_in_turn(last_words<false>(from, rows),
                                       remaining_depth > 1 ? last_words<false>(from + stride, rows)
                                                           : hn::Zero(Full()));
    hn::BlendedStore(words, hn::FirstN(Full(), kStripRows), Full(), to);
  } else if (rows >= kStripRows) {
    std::memcpy(to, from, kStripRows * sizeof(float));
  } else {
    std::copy_n(from, rows, to);
  }
}

template <bool kPairs>
void pack_strips(Matrix matrix, std::int64_t rows, std::int64_t depth, float* packed) {
  constexpr std::int64_t kStep = kPerWord<kPairs>;
  // A few steps of the depth are packed at a time, so that the reads follow the memory.
  constexpr std::int64_t kAtOnce = 16;
  const std::int64_t stride = matrix.column_stride;
  for (std::int64_t top = 0; top < depth; top += kAtOnce) {
    const std::int64_t end = std::min(top + kAtOnce, depth);
    for (std::int64_t strip = 0; strip < rows; strip += kStripRows) {
      const float* from = matrix.from(strip, top).data;
      float* to = packed + strip * divide_up(depth, kStep) + top / kStep * kStripRows;
      for (std::int64_t step = top; step < end;
           step += kStep, from += kStep * stride, to += kStripRows) {
        for (int i = 0; i < kStep; ++i) __builtin_prefetch(from + (kAtOnce + i) * stride, 0, 2);
        pack_step<kPairs>(from, stride, rows - strip, depth - step, to);
      }
    }
  }
}

template <bool kPairs>
Matrix pack_rows(Matrix matrix, std::int64_t rows, std::int64_t depth, float* packed) {
  constexpr std::int64_t kElements = kLanes * kPerWord<kPairs>;
  // With an odd count of cache lines in a row, a strip's rows fall into different cache sets.
  const std::int64_t stride = (divide_up(depth, kElements) | 1) * kLanes;
  for (std::int64_t row = 0; row < rows; ++row) {
    const float* from = matrix.from(row, 0).data;
    float* to = packed + row * stride;
    std::int64_t count = depth;
    for (; count >= kElements; count -= kElements, from += kElements, to += kLanes) {
      __builtin_prefetch(from + 2 * matrix.row_stride, 0, 2);
      __builtin_prefetch(from + 2 * matrix.row_stride + kLineElements, 0, 2);
      hn::StoreU(words_along<kPairs>(from), Full(), to);
    }
    if (count > 0) hn::StoreU(last_words<kPairs>(from, count), Full(), to);
  }
  return {packed, stride};
}

template <bool kPairs>
void pair_each_row(const float* from, std::int64_t rows, std::int64_t width, float* to) {
  constexpr std::int64_t kElements = kLanes * kPerWord<kPairs>;
  if (width % 2 == 0) width *= std::exchange(rows, 1);
  for (std::int64_t row = 0; row < rows; ++row) {
    std::int64_t count = width;
    for (; count >= kElements; count -= kElements, from += kElements, to += kLanes)
      hn::StoreU(words_along<kPairs>(from), Full(), to);
    const std::int64_t words = divide_up(count, 2);
    hn::BlendedStore(last_words<kPairs>(from, count), hn::FirstN(Full(), words), Full(), to);
    from += count;
    to += words;
  }
}

template <bool kPairs>
void pair_two_rows(const float* first, const float* second, std::int64_t count, float* to) {
  if constexpr (kPairs) {
    const Full d;
    for (std::int64_t i = 0; i < count; i += kLanes) {
      const auto inside = hn::FirstN(d, std::min(kLanes, count - i));
      const Vector odd = second != nullptr ? hn::MaskedLoad(inside, d, second + i) : hn::Zero(d);
      hn::BlendedStore(round_in_turn(hn::MaskedLoad(inside, d, first + i), odd), inside, d, to + i);
    }
  }
}

void pair_in_rows(const float* from, std::int64_t rows, std::int64_t width, float* to) {
  pair_each_row<kHasPairs>(from, rows, width, to);
}

void pair_between_rows(const float* first, const float* second, std::int64_t count, float* to) {
  pair_two_rows<kHasPairs>(first, second, count, to);
}

void pack_right(Matrix matrix, std::int64_t rows, std::int64_t columns, float* packed, bool pairs) {
  if (pairs) return pack_panels<kHasPairs>(matrix, rows, columns, packed);
  pack_panels<false>(matrix, rows, columns, packed);
}

Matrix pack_either(Matrix matrix, std::int64_t rows, std::int64_t depth, float* packed,
                   bool pairs) {
  if (pairs && matrix.column_stride == 1) return pack_rows<kHasPairs>(matrix, rows, depth, packed);
  if (pairs) {
    pack_strips<kHasPairs>(matrix, rows, depth, packed);
    return {packed};
  }
  pack_strips<false>(matrix, rows, depth, packed);
  return {packed};
}

}  // namespace halay::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace halay::cpu {

HWY_EXPORT(copy_any_matrix);
HWY_EXPORT(pack_right);
HWY_EXPORT(pack_either);
HWY_EXPORT(pair_in_rows);
HWY_EXPORT(pair_between_rows);

void copy_matrix(Matrix matrix, std::int64_t rows, std::int64_t columns, float* to,
                 std::int64_t to_stride, ops::Write write) {
  HWY_DYNAMIC_DISPATCH(copy_any_matrix)(matrix, rows, columns, to, to_stride, write);
}

void pack(Matrix matrix, std::int64_t rows, std::int64_t columns, float* packed, bool pairs) {
  HWY_DYNAMIC_DISPATCH(pack_right)(matrix, rows, columns, packed, pairs);
}

void pair_along(const float* from, std::int64_t rows, std::int64_t width, float* to) {
  HWY_DYNAMIC_DISPATCH(pair_in_rows)(from, rows, width, to);
}

void pair_across(const float* first, const float* second, std::int64_t count, float* to) {
  HWY_DYNAMIC_DISPATCH(pair_between_rows)(first, second, count, to);
}

Matrix pack_left(Matrix matrix, std::int64_t rows, std::int64_t depth, float* packed, bool pairs) {
  return HWY_DYNAMIC_DISPATCH(pack_either)(matrix, rows, depth, packed, pairs);
}

}  // namespace halay::cpu
#endif
