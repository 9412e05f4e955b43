#include "core/backends/cpu/fast/product.h"

#include <array>

// Highway compiles this file once for each instruction set, and picks one at run time.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/backends/cpu/fast/product.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace halay::cpu::HWY_NAMESPACE {
#include "core/backends/cpu/lanes-inl.h"
// The file below uses the helpers of lanes-inl.h, so it must come after it.
#include "core/backends/cpu/fast/panels-inl.h"

/// Rows at least this many elements apart are prefetched explicitly. The hardware prefetcher
/// handles closer ones.
constexpr int kFarStride = 128;

std::int64_t lanes() { return kLanes; }
std::int64_t whole_panel() { return kPanelVectors * kLanes; }

/// Prefetches a block a few cache lines at a time, spread evenly over `calls` calls of
/// `fetch_some`.
class Prefetcher {
 public:
  Prefetcher() = default;
  Prefetcher(const Block& block, std::int64_t calls)
      : block_(block),
        lines_per_call_(
            block.lines <= 0
                ? 0
                : divide_up(block.lines * divide_up(block.length, kLineElements), calls)) {}

  HWY_INLINE void fetch_some() {
    for (std::int64_t count = lines_per_call_; count > 0; --count) {
      __builtin_prefetch(block_.data + done_, 0, 2);
      if ((done_ += kLineElements) < block_.length) continue;
      done_ = 0;
      block_.data += block_.stride;
      if (--block_.lines == 0) count = lines_per_call_ = 0;
    }
  }

 private:
  Block block_;
  std::int64_t lines_per_call_ = 0;
  std::int64_t done_ = 0;
};

/// A tile prefetches after every so many steps of the depth. Between two tiles, no arithmetic would
/// hide that work.
constexpr std::int64_t kRoundSteps = 32;

/// These fetch the next strips of the result and of the left matrix, and `Product::upcoming`.
using Prefetchers = std::array<Prefetcher, 3>;

/// Multiplies one tile, which is one panel wide. `last` and `right_last` are the offsets of the
/// last vector in the result and in the right matrix.
template <int kRows, int kVectors, bool kPairs>
void multiply_tile(const Product& tile, std::int64_t last, std::int64_t right_last,
                   Prefetchers& prefetchers) {
  const Full d;
  Line<kRows, Line<kVectors>> sums;
  const auto offset = [](int vector, std::int64_t of_last) {
    return vector == kVectors - 1 ? of_last : vector * kLanes;
  };
  const auto for_each_sum = [&](const auto& body) HWY_ATTR {
    unrolled<kRows>([&](auto row) HWY_ATTR {
      unrolled<kVectors>([&](auto vector)
                             HWY_ATTR { body(sums[row][vector], row, offset(vector, last)); });
    });
  };
  if (const Matrix start = tile.start; start.data != nullptr) {
    for_each_sum([&](Vector& sum, int row, std::int64_t column)
                     HWY_ATTR { sum = hn::LoadU(d, start.from(row, 0).data + column); });
  } else {
    for_each_sum([&](Vector& sum, int /*row*/, std::int64_t /*column*/)
                     HWY_ATTR { sum = hn::Zero(d); });
  }
  const Matrix left = tile.left;
  const float* right = tile.right.data;
  const float* factors = left.data;
  const std::int64_t right_stride = tile.right.row_stride;
  for (std::int64_t steps_left = tile.depth; steps_left > 0; steps_left -= kRoundSteps) {
    for (Prefetcher& prefetcher : prefetchers) prefetcher.fetch_some();
#pragma GCC unroll 2
    for (std::int64_t step = std::min(steps_left, kRoundSteps); step > 0;
         --step, right += right_stride, factors += left.column_stride) {
      Line<kVectors> line;
      unrolled<kVectors>([&](auto vector) HWY_ATTR {
        line[vector] = hn::LoadU(d, right + offset(vector, right_last));
      });
      unrolled<kRows>([&](auto row) HWY_ATTR {
        const Vector factor = hn::Set(d, factors[row * left.row_stride]);
        unrolled<kVectors>([&](auto vector) HWY_ATTR {
          if constexpr (kPairs) {
            sums[row][vector] = pair_mul_add(factor, line[vector], sums[row][vector]);
          } else {
            sums[row][vector] = hn::MulAdd(factor, line[vector], sums[row][vector]);
          }
        });
      });
    }
  }

  float* const result = tile.result;
  const std::int64_t stride = tile.result_stride;
  for_each_sum([&](Vector& sum, int row, std::int64_t column)
                   HWY_ATTR { hn::StoreU(sum, d, result + row * stride + column); });
}

constexpr int most_rows(std::int64_t vectors) { return vectors > kPanelVectors ? 4 : 6; }

/// Returns the table of tile kernels, which is indexed by 6 x (vectors - 1) + rows - 1.
template <bool kPairs, std::size_t... kIndex>
constexpr auto tile_kernels(std::index_sequence<kIndex...> /*indices*/) {
  return std::array{&multiply_tile<kIndex % 6 + 1, kIndex / 6 + 1, kPairs>...};
}

/// Returns the strip of the left matrix that starts at `row`, if it is worth prefetching.
Block strip_after(const Product& all, std::int64_t row) {
  const std::int64_t rows = std::min<std::int64_t>(kStripRows, all.rows - row);
  if (all.left.row_stride == 0)
    return {all.left.data + row * all.depth, all.depth * kStripRows, rows > 0 ? 1 : 0};
  const bool far_apart = all.left.column_stride == 1 && all.left.row_stride >= kFarStride;
  return {all.left.from(row, 0).data, all.depth, far_apart ? rows : 0, all.left.row_stride};
}

void multiply(const Product& all) {
  const std::int64_t rounds_per_strip =
      2 * divide_up(all.columns, whole_panel()) * divide_up(all.depth, kRoundSteps);
  Prefetchers prefetchers;
  prefetchers[2] = {all.upcoming, divide_up(all.rows, kStripRows) * rounds_per_strip};
  constexpr std::make_index_sequence<6 * kPanelVectors + most_rows(kPanelVectors + 1)> kTiles;
  static constexpr std::array kKernels{tile_kernels<false>(kTiles),
                                       tile_kernels<kHasPairs>(kTiles)};
  const auto& kernels = kKernels[all.pairs ? 1 : 0];
  const bool packed = all.right.row_stride == 0;

  // A strip of rows of `left` stays in the L1 cache while all of `right` is read.
  for (std::int64_t strip = 0; strip < all.rows; strip += kStripRows) {
    const std::int64_t end = std::min(strip + kStripRows, all.rows);
    const Matrix left = all.left.row_stride == 0
                            ? Matrix{all.left.data + strip * all.depth, 1, kStripRows}
                            : all.left.from(strip, 0);
    prefetchers[0] = {
        {all.result + end * all.result_stride, all.columns, kStripRows, all.result_stride},
        rounds_per_strip};
    prefetchers[1] = {strip_after(all, end), rounds_per_strip};
    for_each_panel(
        all.columns, [&](std::int64_t first, std::int64_t vectors, std::int64_t last) HWY_ATTR {
          Product tile = all;
          tile.right = packed ? Matrix{all.right.data + first * all.depth, vectors * kLanes}
                              : all.right.from(0, first);
          for (std::int64_t row = strip; row < end; row += tile.rows) {
            // Eight rows are faster as two tiles of 4 than as tiles of 6 and 2.
            tile.rows = end - row == 8 ? 4 : std::min<std::int64_t>(most_rows(vectors), end - row);
            tile.left = left.from(row - strip, 0);
            tile.result = all.result + row * all.result_stride + first;
            if (all.start.data != nullptr) tile.start = all.start.from(row, first);
            kernels[6 * (vectors - 1) + tile.rows - 1](
                tile, last, packed ? (vectors - 1) * kLanes : last, prefetchers);
          }
        });
  }
}

}  // namespace halay::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace halay::cpu {

HWY_EXPORT(lanes);
HWY_EXPORT(whole_panel);
HWY_EXPORT(multiply);

std::int64_t vector_lanes() { return HWY_DYNAMIC_DISPATCH(lanes)(); }

std::int64_t panel_columns() { return HWY_DYNAMIC_DISPATCH(whole_panel)(); }

std::int64_t column_panels(std::int64_t columns) {
  return std::max<std::int64_t>(divide_up(columns - vector_lanes(), panel_columns()), 1);
}

Range column_block(std::int64_t columns, std::int64_t blocks, std::int64_t index) {
  const Range panels = share_of(column_panels(columns), blocks, index);
  return {panels.begin * panel_columns(),
          index + 1 == blocks ? columns : panels.end * panel_columns()};
}

void Product::run() const { HWY_DYNAMIC_DISPATCH(multiply)(*this); }

}  // namespace halay::cpu
#endif
