#include <spdlog/fmt/ranges.h>

#include <algorithm>

#include "core/base/files.h"
#include "core/base/text.h"
#include "core/data/readers/npy.h"
#include "core/data/readers/readers.h"
#include "core/data/unicode.h"

// The arrays of a .npz, under Keras's names.
namespace halay::readers {
namespace {

Shape sample_shape_of(const NpyArray& array, InputKind input) {
  const Shape& shape = array.shape();
  if (shape.empty() || shape.size() > 4) {
    reject_file(array.path(), fmt::format("is {}, not N x features, N x H x W or N x H x W x C",
                                          shape_text(shape)));
  }
  if (shape.size() == 4 && shape[1] <= 4 && shape[3] > 4) {
    reject_file(
        array.path(),
        fmt::format("is {}, with its channels first; save it as N x H x W x C", shape_text(shape)));
  }
  if (shape.size() > 2) return {shape[1], shape[2], shape.size() == 4 ? shape[3] : 1};
  const std::int64_t features = shape.size() == 2 ? shape[1] : 1;
  return input == InputKind::kImages ? as_square_image(features, array.path()) : Shape{features};
}

DatasetPointer samples_of(const NpyArray& array, InputKind input) {
  const Shape sample = sample_shape_of(array, input);
  const bool images = sample.size() == 3;
  if (array.is_bytes()) return array_samples(array.numbers<std::uint8_t>(), sample, images);
  std::vector<float> values = array.numbers<float>();
  const bool pixels = images && (array.is_integer() || looks_like_pixels(values));
  return array_samples(std::move(values), sample, pixels);
}

std::vector<double> from_one_hot(const NpyArray& array) {
  const std::vector<double> values = array.numbers<double>();
  const std::int64_t classes = array.shape()[1];
  std::vector<double> labels;
  for (auto row = values.begin(); row != values.end(); row += classes) {
    if (std::count(row, row + classes, 1) != 1 ||
        std::count(row, row + classes, 0) != classes - 1) {
      reject_file(array.path(), fmt::format("row {} is not one-hot: it must hold one 1, and zeros",
                                            labels.size()));
    }
    labels.push_back(static_cast<double>(std::find(row, row + classes, 1) - row));
  }
  return labels;
}

Labels labels_of(const NpyArray& array, std::int64_t samples, const DataOptions& options,
                 Schema& schema) {
  const Shape& shape = array.shape();
  if (shape.empty() || shape[0] != samples) {
    reject_file(array.path(), fmt::format("is {}, but there are {}", shape_text(shape),
                                          counted(samples, "sample")));
  }
  Labels labels{.source = array.path()};
  if (element_count(shape) != samples) {
    if (shape.size() != 2 || options.regression) {
      reject_file(array.path(),
                  fmt::format("is {}, not one label for each sample", shape_text(shape)));
    }
    labels.values = from_one_hot(array);
    if (options.classes == 0 && schema.classes == 0) schema.classes = shape[1];
  } else if (array.is_text()) {
    std::map<std::string, std::size_t> places;
    for (const std::string& name : array.texts()) {
      const auto [place, is_new] = places.emplace(name, places.size());
      if (is_new) labels.names.push_back(name);
      labels.values.push_back(static_cast<double>(place->second));
    }
  } else {
    labels.values = array.numbers<double>();
  }
  return labels;
}

class Arrays {
 public:
  Arrays(Members members, Path origin) : members_(std::move(members)), origin_(std::move(origin)) {}

  /// The member of the first of these names that is there, or "".
  std::string find(const std::vector<std::string>& names) const {
    for (const std::string& name : names) {
      for (const auto& member : members_) {
        if (lower_case(member.first) == name + ".npy") return member.first;
      }
    }
    return "";
  }

  /// The member that holds all samples, where there are no splits.
  std::string unsplit() const {
    std::string name = members_.size() == 1 ? members_.begin()->first : find({"x"});
    if (!name.empty()) return name;
    std::vector<std::string> names;
    for (const auto& member : members_) names.push_back(Path(member.first).stem().string());
    names.resize(std::min<std::size_t>(names.size(), 8));
    reject_file(origin_,
                fmt::format("has no array x_train; it has only {}", fmt::join(names, ", ")));
  }

  RawSplit read(const std::string& name, const Request& request, Schema& schema) {
    RawSplit split{origin_ / name, samples_of(take(name), request.options.input)};
    if (!request.labels) return split;
    const std::string stem = lower_case(Path(name).stem().string());
    const std::string partner = stem.starts_with('x') ? 'y' + stem.substr(1) : "y";
    const std::string found = find({partner});
    if (found.empty() || found == name)
      reject_file(split.source, fmt::format("has no labels {} beside it in a .npz", partner));
    split.labels = labels_of(take(found), split.samples->size(), request.options, schema);
    return split;
  }

 private:
  NpyArray take(const std::string& name) { return {std::move(members_[name]), origin_ / name}; }

  Members members_;
  Path origin_;
};

}  // namespace

RawData read_arrays(Members members, const Path& origin, const Request& request) {
  Arrays arrays(std::move(members), origin);
  const std::string test = arrays.find({"x_test", "x_val", "x_valid"});
  std::string train = arrays.find({"x_train"});
  if (train.empty() && test.empty()) train = arrays.unsplit();
  RawData data;
  if (!train.empty() && request.wants_train(!test.empty()))
    data.train = arrays.read(train, request, data.schema);
  if (!test.empty()) data.test = arrays.read(test, request, data.schema);
  return data;
}

}  // namespace halay::readers
