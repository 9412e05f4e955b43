#pragma once

#include <algorithm>

#include "core/io/safetensors.h"
#include "tests/support/fixtures.h"

namespace halay::test {

/// A data set whose tensors a Python test has saved in one file. The file gives their shapes.
class FileTensors final : public TensorDataset {
 public:
  FileTensors(const Path& path, std::vector<TensorSpec> specs)
      : tensors_(read_safetensors(path).tensors), specs_(std::move(specs)) {
    for (TensorSpec& spec : specs_) {
      const Shape& all = tensors_.at(spec.name).shape;
      spec.shape.assign(all.begin() + 1, all.end());
    }
  }

  std::int64_t size() const override { return tensors_.begin()->second.shape[0]; }
  std::vector<TensorSpec> tensors() const override { return specs_; }

  void read_tensors(std::int64_t index, std::span<const BufferView> sample) const override {
    for (std::size_t i = 0; i < sample.size(); ++i) {
      const std::vector<float> values = tensors_.at(specs_[i].name).rows({index, index + 1});
      visit_type(sample[i].type, [&]<class T>(T /*zero*/) {
        std::transform(values.begin(), values.end(), sample[i].as<T>().begin(), narrow<T>);
      });
    }
  }

 private:
  NamedTensors tensors_;
  std::vector<TensorSpec> specs_;
};

}  // namespace halay::test
