#include "halay/data/dataset.h"

#include <algorithm>

#include "core/base/text.h"
#include "core/data/resized_crop.h"
#include "core/data/sample_values.h"
#include "halay/base/errors.h"

namespace halay {
namespace {

bool is_label(const TensorSpec& spec) {
  return spec.name == TensorSpec::kTarget && element_count(spec.shape) == 1;
}

}  // namespace

SampleBuffer::SampleBuffer(const std::vector<TensorSpec>& specs) {
  for (const TensorSpec& spec : specs) {
    const std::int64_t elements = element_count(spec.shape);
    views_.push_back({memory_.emplace_back(elements * bytes_per_element(spec.type)).data(),
                      elements, spec.type});
  }
}

TensorSpec label_spec(std::int64_t classes) {
  return {TensorSpec::kTarget, {}, classes > 0 ? DataType::kInt32 : DataType::kFloat32, classes};
}

void store_label(std::int64_t index, double label, std::int64_t classes, BufferView target) {
  if (classes == 0) {
    target.as<float>()[0] = static_cast<float>(label);
  } else if (label >= 0 && label < static_cast<double>(classes)) {
    target.as<std::int32_t>()[0] = static_cast<std::int32_t>(label);
  } else {
    throw InputError(fmt::format("sample {} has label {:g}, but labels run from 0 to {}", index,
                                 label, classes - 1));
  }
}

double Dataset::label_of(std::int64_t index) const {
  std::vector<float> sample(element_count(sample_shape()));
  return read(index, sample);
}

std::vector<TensorSpec> Dataset::tensors() const {
  return {{TensorSpec::kInput, sample_shape()}, label_spec(classes())};
}

void Dataset::read_tensors(std::int64_t index, std::span<const BufferView> sample) const {
  store_label(index, read(index, sample[0].as<float>()), classes(), sample[1]);
}

void Dataset::read_cropped(std::int64_t index, const Random& random,
                           std::span<const BufferView> sample) const {
  read_tensors(index, sample);
  const Shape shape = sample_shape();
  const std::span<float> image = sample[0].as<float>();
  const std::vector<float> crop =
      ResizedCrop::random(shape, shape, random).apply<float>(image, shape);
  std::copy(crop.begin(), crop.end(), image.begin());
}

std::string Dataset::fingerprint() const {
  return fmt::format("{} of {}", counted(size(), "sample"), shape_text(sample_shape()));
}

Shape TensorDataset::sample_shape() const { return tensors().at(0).shape; }

std::int64_t TensorDataset::classes() const {
  const std::vector<TensorSpec> specs = tensors();
  const auto label = std::find_if(specs.begin(), specs.end(), is_label);
  return label == specs.end() ? 0 : label->classes;
}

double TensorDataset::read(std::int64_t index, std::span<float> sample) const {
  const std::vector<TensorSpec> specs = tensors();
  const SampleBuffer buffer(specs);
  const std::vector<BufferView>& views = buffer.views();
  read_tensors(index, views);
  for (std::int64_t i = 0; i < std::ssize(sample); ++i)
    sample[i] = static_cast<float>(value_at(views[0], i));
  const auto label = std::find_if(specs.begin(), specs.end(), is_label);
  return label == specs.end() ? 0 : value_at(views[label - specs.begin()], 0);
}

}  // namespace halay
