#include "core/backends/cpu/fast/sparse.h"

#include <array>
#include <numeric>
#include <utility>

// Highway compiles this file once for each instruction set, and picks one at run time.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/backends/cpu/fast/sparse.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace halay::cpu::HWY_NAMESPACE {
#include "core/backends/cpu/lanes-inl.h"

#if HWY_TARGET == HWY_AVX2
/// For each mask, this lists the lanes that are set. Highway 1.0's own Compress builds such a table
/// anew in every call.
constexpr auto kSetLanes = [] {
  std::array<std::array<std::uint8_t, kLanes>, 1 << kLanes> table{};
  for (unsigned mask = 0; mask < table.size(); ++mask) {
    for (std::uint8_t lane = 0, count = 0; lane < kLanes; ++lane) {
      if ((mask >> lane & 1U) != 0) table[mask][count++] = lane;
    }
  }
  return table;
}();

template <class D>
HWY_INLINE hn::Vec<D> compressed(D d, hn::Vec<D> values, hn::Mask<Full> kept) {
  std::array<std::uint8_t, 8> mask{};
  hn::StoreMaskBits(Full(), kept, mask.data());
  const auto lanes = hn::LoadU(hn::Rebind<std::uint8_t, D>(), kSetLanes[mask[0]].data());
  return hn::TableLookupLanes(values,
                              hn::IndicesFromVec(d, hn::PromoteTo(hn::RebindToSigned<D>(), lanes)));
}
#else
template <class D>
HWY_INLINE hn::Vec<D> compressed(D d, hn::Vec<D> values, hn::Mask<Full> kept) {
  return hn::Compress(values, hn::RebindMask(d, kept));
}
#endif

void compress_rows(Matrix matrix, Indices rows, Indices indices, SparseRows to) {
  const Full d;
  const hn::RebindToSigned<Full> words;
  const std::int64_t columns = std::ssize(indices);
  std::int64_t count = 0;
  for (std::int64_t row = 0; row < std::ssize(rows); ++row) {
    const auto begin = static_cast<std::int32_t>(count);
    const float* values = matrix.from(row, 0).data;
    std::int64_t column = 0;
    for (; column + kLanes <= columns; column += kLanes) {
      const Vector some = hn::LoadU(d, values + column);
      const auto kept = hn::Not(hn::Eq(some, hn::Zero(d)));  // A NaN is kept.
      hn::StoreU(compressed(d, some, kept), d, to.values + count);
      hn::StoreU(compressed(words, hn::LoadU(words, &indices[column]), kept), words,
                 to.columns + count);
      count += static_cast<std::int64_t>(hn::CountTrue(d, kept));
    }
    for (; column < columns; ++column) {
      to.values[count] = values[column];
      to.columns[count] = indices[column];
      count += values[column] != 0 ? 1 : 0;
    }
    to.rows[row] = {rows[row], begin, static_cast<std::int32_t>(count)};
  }
}

void copy_gated(Matrix from, const float* gate, std::int64_t rows, std::int64_t columns, float* to,
                std::int64_t to_stride) {
  for (std::int64_t row = 0; row < rows; ++row, gate += to_stride, to += to_stride) {
    const float* values = from.from(row, 0).data;
    for_each_vector({0, columns}, [=](auto d, std::int64_t i) HWY_ATTR {
      const auto is_open = hn::Lt(hn::Zero(d), hn::LoadU(d, gate + i));
      hn::StoreU(hn::IfThenElseZero(is_open, hn::LoadU(d, values + i)), d, to + i);
    });
  }
}

template <int kVectors>
void multiply_rows(const SparseProduct product) {
  const Full d;
  const SparseRows left = product.left;
  for (const SparseRows::Row row : std::span(left.rows, product.rows)) {
    if (row.begin == row.end && product.adds) continue;
    float* result = product.result + row.index * product.result_stride;
    Line<kVectors> sums;
    if (product.adds) {
      unrolled<kVectors>([&](auto i) HWY_ATTR { sums[i] = hn::LoadU(d, result + i * kLanes); });
    } else {
      unrolled<kVectors>([&](auto i) HWY_ATTR { sums[i] = hn::Zero(d); });
    }
    for (std::int64_t entry = row.begin; entry < row.end; ++entry) {
      const Vector factor = hn::Set(d, left.values[entry]);
      const float* right = product.right + left.columns[entry] * product.right_stride;
      unrolled<kVectors>([&](auto i) HWY_ATTR {
        sums[i] = hn::MulAdd(factor, hn::LoadU(d, right + i * kLanes), sums[i]);
      });
    }
    unrolled<kVectors>([&](auto i) HWY_ATTR { hn::StoreU(sums[i], d, result + i * kLanes); });
  }
}

template <std::size_t... kIndex>
constexpr auto row_kernels(std::index_sequence<kIndex...> /*indices*/) {
  return std::array{&multiply_rows<kIndex + 1>...};
}

void multiply_sparse(const SparseProduct& product) {
  static constexpr auto kKernels = row_kernels(std::make_index_sequence<kMostSparseVectors>());
  kKernels[product.vectors - 1](product);
}

}  // namespace halay::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace halay::cpu {

HWY_EXPORT(compress_rows);
HWY_EXPORT(copy_gated);
HWY_EXPORT(multiply_sparse);

static double estimate_density(const ops::Operand& tensor, const Frame& frame) {
  constexpr std::uint64_t kSamples = 256;
  const float* values = frame.at(tensor);
  const auto rows = static_cast<std::uint64_t>(tensor.rows());
  const auto width = static_cast<std::uint64_t>(tensor.row_elements());
  int found = 0;
  for (std::uint64_t sample = 0; sample < kSamples; ++sample) {
    // Multiples of the golden ratio fall evenly on any pattern of columns.
    const std::uint64_t fraction = static_cast<std::uint32_t>(sample * 0x9E3779B9U);
    const std::uint64_t row = sample * rows / kSamples;
    found += values[row * tensor.row_stride() + (fraction * width >> 32U)] != 0 ? 1 : 0;
  }
  return found / static_cast<double>(kSamples);
}

Kernel by_density(const ops::Operand& tensor, double most_density, Kernel sparse, Kernel dense) {
  return [=, sparse = std::move(sparse), dense = std::move(dense)](const Frame& frame) {
    (estimate_density(tensor, frame) <= most_density ? sparse : dense)(frame);
  };
}

std::vector<std::int32_t> first_indices(std::int64_t count) {
  std::vector<std::int32_t> indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

void compress(Matrix matrix, Indices rows, Indices columns, SparseRows to) {
  HWY_DYNAMIC_DISPATCH(compress_rows)(matrix, rows, columns, to);
}

void copy_where_positive(Matrix from, const float* gate, std::int64_t rows, std::int64_t columns,
                         float* to, std::int64_t to_stride) {
  HWY_DYNAMIC_DISPATCH(copy_gated)(from, gate, rows, columns, to, to_stride);
}

void SparseProduct::run() const { HWY_DYNAMIC_DISPATCH(multiply_sparse)(*this); }

}  // namespace halay::cpu
#endif
