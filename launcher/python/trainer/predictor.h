#pragma once

#include <mutex>
#include <optional>

#include "core/data/readers/held_data.h"
#include "halay/job_options.h"
#include "launcher/runtime/saved_model.h"

namespace halay::python {

struct PredictorOptions {
  JobOptions job;
  /// The GPU's index among the visible ones.
  int gpu = 0;
  bool bf16 = false;
  /// If this is set, the model ends at the layer of that name. "" stands for the input of the last
  /// layer that has weights.
  std::optional<std::string> last_layer;
};

/// Runs saved weights on samples in memory. It needs no job, and binds no cores. Calls from several
/// threads take turns.
class Predictor {
 public:
  Predictor(SavedWeights saved, const PredictorOptions& options);

  const Shape& output_shape() const { return model_->graph().output_shape(); }

  /// Reads the samples as the model's own data was read, and returns their outputs in order.
  std::vector<float> outputs(const readers::HeldArray& samples);

 private:
  Schema schema_;
  InputKind input_ = InputKind::kAny;
  int threads_ = 1;
  std::mutex mutex_;
  std::unique_ptr<Device> device_;
  std::optional<Model> model_;
};

}  // namespace halay::python
