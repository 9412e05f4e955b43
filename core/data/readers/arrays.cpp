#include <algorithm>

#include "core/base/files.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "core/data/readers/npy.h"
#include "core/data/readers/readers.h"
#include "core/data/readers/table_source.h"
#include "core/io/unicode.h"

// This reader finds the arrays of a .npz file by the names that Keras, MedMNIST and others use.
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

SourcePointer samples_of(const NpyArray& array, const Request& request) {
  const Shape sample = sample_shape_of(array, request.options.input);
  const std::optional<Schema>& earlier = request.earlier();
  const bool is_table = earlier
                            ? !earlier->encodings.empty()
                            : request.options.input == InputKind::kRows && request.options.prepare;
  if (is_table && sample.size() == 1) return table_source(array.numbers<double>(), sample[0]);
  if (array.is_bytes()) return array_source(array.numbers<std::uint8_t>(), sample);
  return array_source(array.numbers<float>(), sample, array.is_integer());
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
    if (options.classes == 0) schema.classes = std::max(schema.classes, shape[1]);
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

/// Returns the array names that combine a split with a kind of content, such as "x_train",
/// "train_x" or MedMNIST's "train_images".
std::vector<std::string> names_for(const std::vector<std::string>& splits,
                                   const std::vector<std::string>& contents) {
  std::vector<std::string> names;
  for (const std::string& split : splits) {
    for (const std::string& content : contents) {
      names.push_back(split.empty() ? content : fmt::format("{}_{}", content, split));
      names.push_back(fmt::format("{}_{}", split, content));
    }
  }
  return names;
}

class Arrays {
 public:
  Arrays(Members members, Path origin, const Request& request)
      : members_(std::move(members)), origin_(std::move(origin)), request_(request) {}

  RawData read() {
    const std::vector<std::string> train{"train", "training"};
    std::vector<std::string> validation{"val", "valid", "validation", "dev"};
    if (request_.continues_format_1()) validation.resize(2);
    RawData data;
    data.test = read_split({"test", "testing"}, data.schema, true);
    data.validation = read_split(validation, data.schema, false);
    const bool has_other = data.test || data.validation;
    if (request_.wants_train(has_other)) data.train = read_split(train, data.schema, false);
    if (!data.train && !has_other) data.train = read_split({""}, data.schema, false);
    if (data.train || has_other) return data;
    std::vector<std::string> names;
    for (const auto& member : members_) names.push_back(Path(member.first).stem().string());
    reject_file(origin_, fmt::format("has no array x_train; it has only {}", abridged(names, 8)));
  }

 private:
  /// Returns the file name of the first of `names` that the archive holds, or "" if it holds none.
  std::string find(const std::vector<std::string>& names) const {
    for (const std::string& name : names) {
      for (const auto& member : members_) {
        if (lower_case(member.first) == name + ".npy") return member.first;
      }
    }
    return "";
  }

  std::optional<RawSplit> read_split(const std::vector<std::string>& splits, Schema& schema,
                                     bool may_lack_labels) {
    const std::string name = splits[0].empty() && members_.size() == 1
                                 ? members_.begin()->first
                                 : find(names_for(splits, {"x", "images", "features", "data"}));
    if (name.empty()) return std::nullopt;
    const std::vector<std::string> label_names =
        names_for(splits, {"y", "labels", "targets", "target"});
    const std::string labels = find(label_names);
    if (request_.labels && (labels.empty() || labels == name)) {
      const std::string cause = fmt::format("has no labels {} beside it in a .npz", label_names[0]);
      if (!may_lack_labels || members_.size() < 3) reject_file(origin_ / name, cause);
      log::info(fmt::format("{}: {}, so it is skipped", (origin_ / name).string(), cause));
      return std::nullopt;
    }
    RawSplit split{origin_ / name, samples_of(take(name), request_)};
    if (request_.labels)
      split.labels = labels_of(take(labels), split.samples->size(), request_.options, schema);
    return split;
  }

  NpyArray take(const std::string& name) { return {std::move(members_[name]), origin_ / name}; }

  Members members_;
  Path origin_;
  const Request& request_;
};

}  // namespace

RawData read_arrays(Members members, const Path& origin, const Request& request) {
  return Arrays(std::move(members), origin, request).read();
}

}  // namespace halay::readers
