#include <algorithm>
#include <numeric>
#include <optional>

#include "core/base/text.h"
#include "core/data/dataset_views.h"
#include "core/data/sample_values.h"
#include "core/data/stored_images.h"
#include "halay/base/errors.h"

namespace halay {
namespace {

/// Returns the place of a tensor, or the count of all if it is absent.
std::size_t place_of(const std::vector<TensorSpec>& specs, const char* name) {
  return std::find_if(specs.begin(), specs.end(),
                      [&](const TensorSpec& spec) { return spec.name == name; }) -
         specs.begin();
}

std::size_t find_labels(const std::vector<TensorSpec>& specs) {
  const std::size_t place = place_of(specs, TensorSpec::kTarget);
  if (place == specs.size() || specs[place].classes == 0)
    throw InputError("class weights need labels that are classes");
  return place;
}

class ClassWeighted final : public DatasetAdapter, public HasStoredImages {
 public:
  ClassWeighted(DatasetPointer data, std::vector<float> weights)
      : DatasetAdapter(std::move(data)),
        weights_(std::move(weights)),
        specs_(inner().tensors()),
        labels_(find_labels(specs_)),
        place_(place_of(specs_, TensorSpec::kWeight)),
        inner_tensors_(specs_.size()) {
    if (std::ssize(weights_) != specs_[labels_].classes) {
      throw InputError(fmt::format("there are {}, but the data has {} classes",
                                   counted(std::ssize(weights_), "class weight"),
                                   specs_[labels_].classes));
    }
    if (place_ == specs_.size()) specs_.push_back({TensorSpec::kWeight, specs_[labels_].shape});
    if (specs_[place_].shape != specs_[labels_].shape || specs_[place_].type != DataType::kFloat32)
      throw InputError(
          "class weights need the data's own weights as float32, with one for each label");
  }

  double label_of(std::int64_t index) const override { return inner().label_of(index); }
  std::vector<TensorSpec> tensors() const override { return specs_; }

  void read_tensors(std::int64_t index, std::span<const BufferView> sample) const override {
    inner().read_tensors(index, sample.first(inner_tensors_));
    weigh(sample);
  }

  void read_cropped(std::int64_t index, const Random& random,
                    std::span<const BufferView> sample) const override {
    inner().read_cropped(index, random, sample.first(inner_tensors_));
    weigh(sample);
  }

  std::optional<StoredImages> stored_images() const override {
    std::optional<StoredImages> stored = stored_images_of(inner());
    if (!stored) return std::nullopt;
    stored->read_tensors = [this, read = stored->read_tensors](std::int64_t index, auto sample) {
      read(index, sample);
      weigh(sample);
    };
    return stored;
  }

 private:
  /// A label that is no class keeps a weight, so that the loader refuses it.
  void weigh(std::span<const BufferView> sample) const {
    const std::span<float> weights = sample[place_].as<float>();
    if (place_ == inner_tensors_) std::fill(weights.begin(), weights.end(), 1);
    for (std::int64_t i = 0; i < std::ssize(weights); ++i) {
      const double label = value_at(sample[labels_], i);
      if (label >= 0 && label < static_cast<double>(weights_.size()))
        weights[i] *= weights_[static_cast<std::size_t>(label)];
    }
  }

  std::vector<float> weights_;
  std::vector<TensorSpec> specs_;
  /// The places of the labels and of the weights among a sample's tensors.
  std::size_t labels_;
  std::size_t place_;
  std::size_t inner_tensors_;
};

}  // namespace

std::vector<float> balanced_class_weights(const Dataset& data) {
  const std::vector<TensorSpec> specs = data.tensors();
  const std::size_t labels = find_labels(specs);
  std::vector<double> counts(specs[labels].classes);
  const auto count = [&](double label) {
    if (label >= 0 && label < static_cast<double>(counts.size()))
      ++counts[static_cast<std::size_t>(label)];
  };
  if (const std::int64_t width = element_count(specs[labels].shape); width == 1) {
    for (std::int64_t row = 0; row < data.size(); ++row) count(data.label_of(row));
  } else {
    // Every rank reads these masks at every launch, so their number is bounded.
    constexpr std::int64_t kMostLabels = 1 << 26;
    const SampleBuffer sample(specs);
    for (const std::int64_t row : all_rows(data.size()).thinned_to(divide_up(kMostLabels, width))) {
      data.read_tensors(row, sample.views());
      for (std::int64_t i = 0; i < width; ++i) count(value_at(sample.views()[labels], i));
    }
  }
  const double mean =
      std::accumulate(counts.begin(), counts.end(), 0.0) /
      static_cast<double>(std::ssize(counts) - std::count(counts.begin(), counts.end(), 0));
  std::vector<float> weights(counts.size());
  std::transform(counts.begin(), counts.end(), weights.begin(),
                 [&](double own) { return own > 0 ? static_cast<float>(mean / own) : 1; });
  return weights;
}

DatasetPointer with_class_weights(DatasetPointer data, std::vector<float> weights) {
  return std::make_shared<ClassWeighted>(std::move(data), std::move(weights));
}

}  // namespace halay
