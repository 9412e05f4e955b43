#include <algorithm>
#include <sstream>
#include <utility>

#include "core/base/files.h"
#include "core/base/text.h"
#include "core/data/readers/readers.h"
#include "core/data/unicode.h"

// A batch file is a run of records: one byte of label, then the red, green and blue planes.
namespace halay::readers {
namespace {

constexpr std::size_t kPlane = std::size_t{32} * 32;
constexpr std::size_t kRecord = 1 + 3 * kPlane;
constexpr std::int64_t kClasses = 10;
constexpr const char* kNamesFile = "batches.meta.txt";
constexpr const char* kTestFile = "test_batch.bin";

bool is_train_member(const std::string& name) {
  return name.starts_with("data_batch_") && name.ends_with(".bin");
}

void append_batch(const std::string& bytes, const Path& path, std::vector<std::uint8_t>& pixels,
                  Labels& labels) {
  if (const std::string kind = recognize_stray_file(bytes);
      !kind.empty() && (bytes.empty() || bytes[0] >= ' ')) {
    reject_file(path, "is not a CIFAR batch: it is " + kind);
  }
  if (bytes.size() % kRecord != 0) {
    reject_file(path, fmt::format("is cut off in record {}: {} bytes are no whole records of {}",
                                  bytes.size() / kRecord, bytes.size(), kRecord));
  }
  for (std::size_t record = 0; record < bytes.size(); record += kRecord) {
    const auto label = static_cast<std::uint8_t>(bytes[record]);
    if (label >= kClasses)
      reject_file(path, fmt::format("label {} at index {} is out of range 0 to 9", label,
                                    record / kRecord));
    labels.values.push_back(label);
    const std::size_t first = pixels.size();
    pixels.resize(first + 3 * kPlane);
    for (std::size_t i = 0; i < 3 * kPlane; ++i)
      pixels[first + i] = bytes[record + 1 + i % 3 * kPlane + i / 3];
  }
}

template <class Predicate>
std::optional<RawSplit> read_split(Members& members, const Path& origin, const Predicate& belongs) {
  std::vector<std::uint8_t> pixels;
  std::size_t total = 0;
  for (const auto& [name, bytes] : members) total += belongs(name) ? bytes.size() : 0;
  pixels.reserve(total);
  Labels labels{.source = origin};
  for (auto& [name, bytes] : members) {
    if (belongs(name)) append_batch(std::exchange(bytes, {}), origin / name, pixels, labels);
  }
  if (pixels.empty()) return std::nullopt;
  return RawSplit{origin, array_samples(std::move(pixels), {32, 32, 3}, true), std::move(labels)};
}

}  // namespace

bool is_cifar_member(const std::string& name) {
  return is_train_member(name) || name == kTestFile || name == kNamesFile;
}

RawData read_cifar(Members members, const Path& origin, const Request& request) {
  RawData data;
  data.test =
      read_split(members, origin, [](const std::string& name) { return name == kTestFile; });
  if (request.wants_train(data.test.has_value()))
    data.train = read_split(members, origin, is_train_member);
  if (!data.train && !data.test) reject_file(origin, "holds no CIFAR batches");
  if (request.options.regression || request.options.classes > 0) return data;

  data.schema.classes = kClasses;
  std::istringstream lines(decode_text(members[kNamesFile], origin / kNamesFile));
  for (std::string line; std::getline(lines, line);) {
    if (!trimmed(line).empty()) data.schema.class_names.emplace_back(trimmed(line));
  }
  if (std::ssize(data.schema.class_names) != kClasses) data.schema.class_names.clear();
  return data;
}

std::optional<RawData> read_cifar_folder(const Path& folder, const Request& request) {
  const Path unpacked = folder / "cifar-10-batches-bin";
  std::error_code ignored;
  const Path origin = std::filesystem::is_directory(unpacked, ignored) ? unpacked : folder;
  const bool wants_train =
      request.wants_train(std::filesystem::exists(origin / kTestFile, ignored));
  Members members;
  for (const Path& file : list_folder(origin).files) {
    const std::string name = file.filename().string();
    if (name == "data_batch_1")
      reject_file(file, "is a pickle, which is never read; take CIFAR-10's binary version");
    if (is_cifar_member(name) && (wants_train || !is_train_member(name)))
      members[name] = read_file(file, kLargestFileBytes);
  }
  if (members.empty()) return std::nullopt;
  return read_cifar(std::move(members), origin, request);
}

}  // namespace halay::readers
