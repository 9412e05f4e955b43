#pragma once

#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <thread>

#include "core/base/files.h"
#include "core/base/random.h"
#include "core/base/widened.h"
#include "halay/base/clock.h"
#include "halay/base/data_type.h"
#include "halay/data/dataset.h"

namespace halay::test {

/// A new folder, removed with all it holds at the end of the test.
class ScratchFolder {
 public:
  ScratchFolder() {
    std::string pattern = (std::filesystem::temp_directory_path() / "halay-test-XXXXXX").string();
    if (mkdtemp(pattern.data()) == nullptr) throw std::runtime_error("cannot make " + pattern);
    path_ = pattern;
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const Path& path() const { return path_; }

  Path write(const std::string& name, std::string_view content) const {
    File::create(path_ / name).write(content);
    return path_ / name;
  }

 private:
  Path path_;
};

inline Random test_random(std::uint64_t seed) { return {seed, RandomPurpose::kSyntheticData}; }

template <class T>
T narrow(double value) {
  return static_cast<T>(static_cast<Widened<T>>(value));
}

template <class T>
double widen(T value) {
  return static_cast<double>(static_cast<Widened<T>>(value));
}

/// A dataset of random values, except that each sample's first value is its index.
class NumberedSamples : public Dataset {
 public:
  NumberedSamples(std::int64_t size, Shape shape, std::int64_t classes)
      : size_(size), shape_(std::move(shape)), classes_(classes) {}

  std::int64_t size() const override { return size_; }
  Shape sample_shape() const override { return shape_; }
  std::int64_t classes() const override { return classes_; }

  double read(std::int64_t index, std::span<float> sample) const override {
    const Random random = test_random(index);
    for (std::size_t i = 0; i < sample.size(); ++i) sample[i] = 2 * random.uniform(i) - 1;
    sample[0] = static_cast<float>(index) * kIndexStep;
    return classes_ == 0 ? random.uniform(0) : static_cast<double>(index % classes_);
  }

  static std::int64_t index_of(float first_value) {
    return static_cast<std::int64_t>(first_value / kIndexStep);
  }

 private:
  static constexpr float kIndexStep = 1.0F / 128;

  std::int64_t size_;
  Shape shape_;
  std::int64_t classes_;
};

/// Waits for another thread to make `condition` true. Only a failing test reaches the time limit.
template <class Condition>
bool eventually(const Condition& condition) {
  const Stopwatch waiting;
  while (!condition()) {
    if (waiting.elapsed() > Seconds(30)) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return true;
}

}  // namespace halay::test
