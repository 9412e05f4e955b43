#include "core/backends/cuda/column_sums.h"

namespace halay::cuda {
namespace {

struct StoreRowSum {
  float* sum;
  bool add;

  HALAY_DEVICE void operator()(std::int64_t /*part*/, std::int64_t column, float value) const {
    sum[column] = add ? sum[column] + value : value;
  }
};

using Moments = SumPair<double>;

struct MomentsOf {
  const float* left;
  const float* right;
  std::int64_t channels;

  HALAY_DEVICE Moments operator()(std::int64_t row, std::int64_t c) const {
    const std::int64_t i = row * channels + c;
    return {left[i], static_cast<double>(left[i]) * right[i]};
  }
};

struct StoreMoments {
  double* sums;
  std::int64_t channels;
  std::int64_t count;

  HALAY_DEVICE void operator()(std::int64_t /*part*/, std::int64_t c, Moments moments) const {
    sums[c] = moments.plain;
    sums[channels + c] = moments.products;
    if (c == 0) sums[2 * channels] = static_cast<double>(count);
  }
};

/// Each warp sums one block, and each of its threads one lane; see kNormBlockElements.
struct SumSquares {
  static_assert(kernels::kNormLanes == kWarpThreads);
  static constexpr int kBlocks = Team::kThreads / kWarpThreads;
  using Shared = Slots<double>;

  const float* values;
  std::int64_t elements;
  double* sums;

  HALAY_DEVICE void operator()(Team team, Shared& lanes, std::int64_t index) const {
    team.each_in_warp([&](int thread) {
      const std::int64_t begin =
          (index * kBlocks + thread / kWarpThreads) * kernels::kNormBlockElements;
      const std::int64_t end = std::min(begin + kernels::kNormBlockElements, elements);
      double sum = 0;
      HALAY_UNROLL_SOME
      for (std::int64_t i = begin + thread % kWarpThreads; i < end; i += kWarpThreads)
        sum += static_cast<double>(values[i]) * values[i];
      lanes[thread] = sum;
    });
    team.each_in_warp([&](int thread) {
      const std::int64_t block = index * kBlocks + thread / kWarpThreads;
      if (thread % kWarpThreads != 0 || block * kernels::kNormBlockElements >= elements) return;
      double total = 0;
      for (int lane = 0; lane < kWarpThreads; ++lane) total += lanes[thread + lane];
      sums[block] = total;
    });
  }
};

/// One thread adds the blocks' sums in order, which gives the CPU's bits. The whole team fetches
/// them into shared memory, so that this thread never waits for the GPU's main memory.
struct ClipFactor {
  static constexpr int kFetched = 4096;
  using Shared = std::array<double, kFetched>;

  const double* sums;
  std::int64_t count;
  double max_norm;
  float* norm;
  float* factor;

  HALAY_DEVICE void operator()(Team team, Shared& terms, std::int64_t /*index*/) const {
    PerThread<double> total{};
    for (std::int64_t first = 0; first < count; first += kFetched) {
      const int fetched = count - first < kFetched ? static_cast<int>(count - first) : kFetched;
      team.each([&](int thread) {
        HALAY_UNROLL_SOME
        for (int i = thread; i < fetched; i += Team::kThreads) terms[i] = sums[first + i];
      });
      team.each([&](int thread) {
        if (thread != 0) return;
        HALAY_UNROLL_SOME
        for (int i = 0; i < fetched; ++i) total[thread] += terms[i];
      });
    }
    team.each([&](int thread) {
      if (thread != 0) return;
      const double root = sqrt(total[thread]);
      if (norm != nullptr) *norm = static_cast<float>(root);
      *factor = kernels::clip_factor(root, max_norm);
    });
  }
};

}  // namespace

Kernel compile(const ops::SumRows& op, const Backend& backend) {
  WorkspaceClaim claim(backend.workspace);
  return [op, sum = ColumnSummer<float>(op.input, claim, backend.stream)](const Frame& frame) {
    sum(Table<float>{frame.at(op.input), op.input.channels()},
        StoreRowSum{frame.at(op.sum), op.write == ops::Write::kAdd});
  };
}

std::function<void(const Frame&, double*)> sum_channels(const ops::Operand& left,
                                                        const ops::Operand& right,
                                                        WorkspaceClaim& claim,
                                                        cudaStream_t stream) {
  return [=, sum = ColumnSummer<Moments>(left, claim, stream)](const Frame& frame, double* sums) {
    sum(MomentsOf{frame.at(left), frame.at(right), left.channels()},
        StoreMoments{sums, left.channels(), sum.rows()});
  };
}

Kernel compile(const ops::ChannelSums& op, const Backend& backend) {
  WorkspaceClaim claim(backend.workspace);
  return [op, sum = sum_channels(op.left, op.right, claim, backend.stream)](const Frame& frame) {
    sum(frame, frame.at<double>(op.sums));
  };
}

Kernel compile(const ops::SumSquares& op, const Backend& backend) {
  return [op, stream = backend.stream](const Frame& frame) {
    launch_teams(divide_up(op.sums.elements(), SumSquares::kBlocks),
                 SumSquares{frame.at(op.values), op.values.elements(), frame.at<double>(op.sums)},
                 stream);
  };
}

Kernel compile(const ops::ClipNorm& op, const Backend& backend) {
  const Scratch<float> spare = WorkspaceClaim(backend.workspace).take<float>(1);
  return [=, stream = backend.stream](const Frame& frame) {
    float* factor = op.factor.present() ? frame.at(op.factor) : spare.get();
    launch_teams(1,
                 ClipFactor{frame.at<double>(op.sums), op.sums.elements(), op.max_norm,
                            frame.at(op.norm), factor},
                 stream);
    if (op.values.present())
      run(kernels::Scale{op.values.elements(), frame.at(op.values), factor}, stream);
  };
}

}  // namespace halay::cuda
