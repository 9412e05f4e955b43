#include <algorithm>

#include "core/base/files.h"
#include "core/base/log.h"
#include "core/base/text.h"
#include "core/data/readers/array_labels.h"
#include "core/data/readers/array_source.h"
#include "core/data/readers/hdf5_array.h"
#include "core/data/readers/npy.h"
#include "core/data/readers/readers.h"
#include "core/data/readers/table_source.h"
#include "core/io/unicode.h"

// This reader finds the arrays of a .npz file, an HDF5 file or a folder, by the names that Keras,
// MedMNIST and others use.
namespace halay::readers {
namespace {

Shape sample_shape_of(const Array& array, InputKind input) {
  const Shape& shape = array.shape();
  if (array.is_text()) reject_file(array.name(), "holds text, not numbers");
  if (input == InputKind::kSequences) {
    if (shape.size() == 2 || shape.size() == 3) return {shape[1], shape.size() == 3 ? shape[2] : 1};
    reject_file(array.name(),
                fmt::format("is {}, but the model takes N x steps x features", shape_text(shape)));
  }
  if (shape.empty() || shape.size() > 4) {
    reject_file(array.name(), fmt::format("is {}, not N x features, N x H x W or N x H x W x C",
                                          shape_text(shape)));
  }
  if (shape.size() == 4 && shape[1] <= 4 && shape[3] > 4) {
    reject_file(
        array.name(),
        fmt::format("is {}, with its channels first; save it as N x H x W x C", shape_text(shape)));
  }
  if (shape.size() > 2) return {shape[1], shape[2], shape.size() == 4 ? shape[3] : 1};
  const std::int64_t features = shape.size() == 2 ? shape[1] : 1;
  return input == InputKind::kImages ? as_square_image(features, array.name()) : Shape{features};
}

SourcePointer samples_in_memory(const Array& array, const Shape& sample, bool as_table) {
  const Range all{0, array.rows()};
  if (as_table) return table_source(array.numbers<double>(all), sample[0]);
  if (array.is_bytes()) return array_source(array.numbers<std::uint8_t>(all), sample);
  return array_source(array.numbers<float>(all), sample, array.is_integer());
}

bool is_table(const Shape& sample, const Request& request) {
  const std::optional<Schema>& earlier = request.earlier();
  return sample.size() == 1 &&
         (earlier ? !earlier->encodings.empty()
                  : request.options.input == InputKind::kRows && request.options.prepare);
}

/// `targets` may be null.
RawSplit split_of(const ArrayPointer& inputs, const ArrayPointer& targets, const Request& request) {
  if (!inputs->file().empty()) return indexed_split(inputs, targets, request);
  const Shape sample = sample_shape_of(*inputs, request.options.input);
  if (targets) require_target_for_each(*targets, inputs->rows());
  return {inputs->name(), samples_in_memory(*inputs, sample, is_table(sample, request)),
          targets ? labels_of(targets) : Labels()};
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
  using Open = std::function<ArrayPointer(const std::string&)>;

  /// `open` takes one of `members`, which are paths below `origin`.
  Arrays(std::vector<std::string> members, Open open, Path origin, const Request& request)
      : members_(std::move(members)),
        open_(std::move(open)),
        origin_(std::move(origin)),
        request_(request) {}

  RawData read() {
    const std::vector<std::string> train{"train", "training"};
    std::vector<std::string> validation{"val", "valid", "validation", "dev"};
    if (request_.continues_format_1()) validation.resize(2);
    RawData data;
    data.test = read_split({"test", "testing"}, true);
    data.validation = read_split(validation, false);
    const bool has_other = data.test || data.validation;
    if (request_.wants_train(has_other)) data.train = read_split(train, false);
    if (!data.train && !has_other) data.train = read_split({""}, false);
    if (data.train || has_other) return data;
    std::vector<std::string> names;
    for (const std::string& member : members_) names.push_back(without_suffix(member));
    reject_file(origin_, fmt::format("has no array x_train; it has only {}", abridged(names, 8)));
  }

 private:
  static std::string without_suffix(const std::string& member) {
    return member.substr(0, member.size() - (member.ends_with(".npy") ? 4 : 0));
  }

  /// Returns the member that has the first of `names`, or "" if there is none. A group or a folder
  /// counts as a part of the name, so "train/x" is "train_x", unless the member has the whole name.
  std::string find(const std::vector<std::string>& names) const {
    for (const std::string& name : names) {
      for (const std::string& member : members_) {
        std::string own = without_suffix(lower_case(member));
        std::replace(own.begin(), own.end(), '/', '_');
        if (own == name || (name.find('_') != std::string::npos &&
                            without_suffix(lower_case(Path(member).filename().string())) == name))
          return member;
      }
    }
    return "";
  }

  std::optional<RawSplit> read_split(const std::vector<std::string>& splits, bool may_lack_labels) {
    const std::string name =
        splits[0].empty() && members_.size() == 1
            ? members_[0]
            : find(names_for(splits, {"x", "images", "features", "data", "inputs"}));
    if (name.empty()) return std::nullopt;
    const std::vector<std::string> label_names =
        names_for(splits, {"y", "labels", "targets", "target", "label", "masks"});
    const std::string labels = find(label_names);
    if (request_.labels && (labels.empty() || labels == name)) {
      const std::string cause = fmt::format(
          "has no labels {} beside it in a .npz, an HDF5 file or a folder", label_names[0]);
      if (!may_lack_labels || members_.size() < 3) reject_file(origin_ / name, cause);
      log::info(fmt::format("{}: {}, so it is skipped", (origin_ / name).string(), cause));
      return std::nullopt;
    }
    const ArrayPointer inputs = open_(name);
    return split_of(inputs, request_.labels ? open_(labels) : nullptr, request_);
  }

  std::vector<std::string> members_;
  Open open_;
  Path origin_;
  const Request& request_;
};

}  // namespace

void require_target_for_each(const Array& targets, std::int64_t samples) {
  const std::string shape = shape_text(targets.shape());
  if (targets.shape().empty() || targets.rows() != samples)
    reject_file(targets.name(),
                fmt::format("is {}, but there are {}", shape, counted(samples, "sample")));
  if (targets.shape().size() > 4)
    reject_file(targets.name(), fmt::format("is {}, but a target has at most 3 axes", shape));
}

RawSplit indexed_split(const ArrayPointer& inputs, const ArrayPointer& targets,
                       const Request& request) {
  const Shape sample = sample_shape_of(*inputs, request.options.input);
  if (targets) require_target_for_each(*targets, inputs->rows());
  return {
      .source = inputs->name(),
      .outline = outline_of(*inputs) + (targets ? ", and " + outline_of(*targets) : ""),
      .finish = [=, as_table = is_table(sample, request)](RawSplit& split, const Workers& workers) {
        split.samples = array_file_source(inputs, sample, as_table, workers);
        if (targets) split.labels = labels_of(targets, workers);
      }};
}

RawData read_arrays(Members members, const Path& origin, const Request& request) {
  std::vector<std::string> names;
  for (const auto& member : members) names.push_back(member.first);
  const auto open = [&](const std::string& name) {
    return parse_npy(std::move(members[name]), origin / name);
  };
  return Arrays(std::move(names), open, origin, request).read();
}

RawData read_array_files(const std::vector<Path>& files, const Path& folder,
                         const Request& request) {
  std::vector<std::string> names;
  names.reserve(files.size());
  for (const Path& file : files) names.push_back(file.lexically_relative(folder).string());
  return Arrays(
             std::move(names), [&](const std::string& name) { return open_npy(folder / name); },
             folder, request)
      .read();
}

RawData read_hdf5(const Path& path, const Request& request) {
  const std::unique_ptr<hdf5::Reader> file = hdf5::library(path).open(path);
  return Arrays(
             file->names(),
             [&](const std::string& name) { return hdf5_array(file->open(name), path / name); },
             path, request)
      .read();
}

}  // namespace halay::readers
