#include <algorithm>
#include <array>
#include <sstream>
#include <utility>

#include "core/base/files.h"
#include "core/base/text.h"
#include "core/data/readers/readers.h"
#include "core/io/encoding.h"
#include "core/io/unicode.h"

// A CIFAR batch file is a sequence of records. Each holds the label, and then the red, green and
// blue planes. CIFAR-100 has a coarse label before the fine one.
namespace halay::readers {
namespace {

constexpr std::size_t kPlane = std::size_t{32} * 32;

struct Variant {
  const char* folder;
  /// The prefix of the training files' names.
  const char* train;
  const char* test;
  const char* names;
  std::size_t label_bytes;
  std::int64_t classes;

  std::size_t record_bytes() const { return label_bytes + 3 * kPlane; }
  bool is_train(const std::string& name) const {
    return name.starts_with(train) && name.ends_with(".bin");
  }
  bool has(const std::string& name) const {
    return is_train(name) || name == test || name == names;
  }
};

constexpr Variant kCifar10{
    "cifar-10-batches-bin", "data_batch_", "test_batch.bin", "batches.meta.txt", 1, 10};
constexpr Variant kCifar100{"cifar-100-binary",     "train.bin", "test.bin",
                            "fine_label_names.txt", 2,           100};

void append_batch(const Variant& variant, const std::string& bytes, const Path& path,
                  std::vector<std::uint8_t>& pixels, std::vector<double>& labels) {
  const std::size_t size = variant.record_bytes();
  if (const std::string kind = recognize_stray_file(bytes);
      !kind.empty() && (bytes.empty() || bytes[0] >= ' ')) {
    reject_file(path, "is not a CIFAR batch: it is " + kind);
  }
  if (bytes.size() % size != 0) {
    reject_file(
        path,
        fmt::format("is cut off in record {}: {} bytes is not a multiple of the record size, {}",
                    bytes.size() / size, bytes.size(), size));
  }
  for (std::size_t planes = variant.label_bytes; planes < bytes.size(); planes += size) {
    const auto label = static_cast<std::uint8_t>(bytes[planes - 1]);
    if (label >= variant.classes) {
      reject_file(path, fmt::format("label {} at index {} is out of range 0 to {}", label,
                                    planes / size, variant.classes - 1));
    }
    labels.push_back(label);
    const std::size_t first = pixels.size();
    pixels.resize(first + 3 * kPlane);
    for (std::size_t i = 0; i < 3 * kPlane; ++i)
      pixels[first + i] = bytes[planes + i % 3 * kPlane + i / 3];
  }
}

template <class Predicate>
std::optional<RawSplit> read_split(const Variant& variant, Members& members, const Path& origin,
                                   const Predicate& belongs) {
  std::vector<std::uint8_t> pixels;
  std::size_t total = 0;
  for (const auto& [name, bytes] : members) total += belongs(name) ? bytes.size() : 0;
  pixels.reserve(total);
  std::vector<double> labels;
  for (auto& [name, bytes] : members) {
    if (belongs(name))
      append_batch(variant, std::exchange(bytes, {}), origin / name, pixels, labels);
  }
  if (pixels.empty()) return std::nullopt;
  return RawSplit{
      origin, array_source(std::move(pixels), {32, 32, 3}), {origin, std::move(labels)}};
}

void require_no_gap(const Members& members, const Path& origin) {
  constexpr int kPublishedBatches = 5;
  std::vector<std::string> missing;
  bool has_later = false;
  for (int number = kPublishedBatches; number > 0; --number) {
    const std::string name = fmt::format("{}{}.bin", kCifar10.train, number);
    if (has_later && !members.contains(name)) missing.insert(missing.begin(), name);
    has_later = has_later || members.contains(name);
  }
  if (!missing.empty())
    reject_file(origin, fmt::format("is incomplete: it has no {}", alternatives(missing)));
}

}  // namespace

bool is_cifar_member(const std::string& name) { return kCifar10.has(name) || kCifar100.has(name); }

bool is_cifar_pickle(const std::string& name) { return name == "data_batch_1" || name == "meta"; }

RawData read_cifar(Members members, const Path& origin, const Request& request) {
  const bool is_cifar_10 = std::any_of(members.begin(), members.end(), [](const auto& member) {
    return kCifar10.has(member.first);
  });
  const Variant& variant = is_cifar_10 ? kCifar10 : kCifar100;
  RawData data{.can_mirror = true};
  data.test = read_split(variant, members, origin,
                         [&](const std::string& name) { return name == variant.test; });
  if (request.wants_train(data.test.has_value())) {
    if (!request.continues_format_1()) require_no_gap(members, origin);
    data.train = read_split(variant, members, origin,
                            [&](const std::string& name) { return variant.is_train(name); });
  }
  if (!data.train && !data.test) reject_file(origin, "holds no CIFAR batches");
  if (request.options.regression || request.options.classes > 0) return data;

  data.schema.classes = variant.classes;
  std::istringstream lines(decode_text(members[variant.names], origin / variant.names));
  for (std::string line; std::getline(lines, line);) {
    if (!trimmed(line).empty()) data.schema.class_names.emplace_back(trimmed(line));
  }
  if (std::ssize(data.schema.class_names) != variant.classes) data.schema.class_names.clear();
  return data;
}

std::optional<RawData> read_cifar_folder(const Path& folder, const Request& request) {
  std::error_code ignored;
  for (const Variant& variant : std::array{kCifar10, kCifar100}) {
    const Path unpacked = folder / variant.folder;
    const Path origin = std::filesystem::is_directory(unpacked, ignored) ? unpacked : folder;
    const bool wants_train =
        request.wants_train(std::filesystem::exists(origin / variant.test, ignored));
    Members members;
    for (const Path& file : list_folder(origin).files) {
      const std::string name = file.filename().string();
      if (is_cifar_pickle(name) && first_bytes(file, 1) == "\x80")
        reject_file(file, "is a pickle, which is never read; take CIFAR's binary version");
      if (variant.has(name) && (wants_train || !variant.is_train(name)))
        members[name] = read_file(file, kLargestFileBytes);
    }
    if (!members.empty()) return read_cifar(std::move(members), origin, request);
  }
  return std::nullopt;
}

}  // namespace halay::readers
