#pragma once

#include <memory>
#include <span>
#include <vector>

#include "halay/graph/model.h"

namespace halay {

/// Runs a causal language model over one growing sequence. It keeps each attention layer's keys and
/// values, so a new token costs one step. The model outlives it. Not collective.
class Decoder {
 public:
  /// The sequence may grow to `capacity` tokens, whatever window the model was built for. Throws an
  /// InputError that names the layer if the model cannot decode, or has fewer positions.
  Decoder(Model& model, std::int64_t capacity);
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;
  ~Decoder();

  /// Appends at least one id, and returns the logits for the token after the last of them.
  std::vector<float> append(std::span<const std::int32_t> ids);

  /// Starts a new sequence.
  void clear();

  std::int64_t size() const;
  std::int64_t capacity() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace halay
