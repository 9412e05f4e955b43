#pragma once

#include "core/io/atomic_file.h"
#include "halay/infer/predictor.h"

namespace halay {

/// What a file of predictions is made from. All of it outlives the format.
struct Predictions {
  const Path& path;
  const Dataset& inputs;
  const Schema& schema;
  const Graph& graph;
  const PredictionOptions& options;

  bool is_binary() const {
    return graph.loss_spec().traits.outputs == LossTraits::Outputs::kBinaryLogits;
  }
};

/// Every rank encodes its samples' outputs, and rank 0 writes them in order.
class PredictionFormat {
 public:
  virtual ~PredictionFormat() = default;
  virtual std::string encode(std::int64_t index, std::span<const float> outputs) const = 0;
  virtual void begin(AtomicFile& file) = 0;
  virtual void append(AtomicFile& file, const std::string& encoded) = 0;
  virtual void end() {}
};

// These throw InputError if the format cannot hold the model's outputs.
std::unique_ptr<PredictionFormat> csv_predictions(const Predictions& predictions);
std::unique_ptr<PredictionFormat> npy_predictions(const Predictions& predictions);
std::unique_ptr<PredictionFormat> hdf5_predictions(const Predictions& predictions);

/// Returns whether the file's name asks for one of the last two.
bool names_array_file(const Path& path);

}  // namespace halay
