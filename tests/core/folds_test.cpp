#include <set>

#include "core/data/dataset_views.h"
#include "halay/data/dataset.h"
#include "tests/support/catch.h"

namespace halay::test {
namespace {

/// Each sample is its own index. The first tenth are of class 1.
class Counting final : public Dataset {
 public:
  std::int64_t size() const override { return 100; }
  Shape sample_shape() const override { return {1}; }
  std::int64_t classes() const override { return 2; }
  double read(std::int64_t index, std::span<float> sample) const override {
    sample[0] = static_cast<float>(index);
    return index < 10 ? 1 : 0;
  }
};

std::set<int> indices_of(const Dataset& data) {
  std::set<int> indices;
  std::vector<float> sample(1);
  for (std::int64_t index = 0; index < data.size(); ++index) {
    data.read(index, sample);
    indices.insert(static_cast<int>(sample[0]));
  }
  return indices;
}

TEST_CASE("stratified folds validate each sample once, and each class evenly") {
  std::set<int> validated;
  for (int fold = 0; fold < 5; ++fold) {
    const DataSplits data = stratified_fold(std::make_shared<Counting>(), 5, fold);
    const std::set<int> test = indices_of(*data.test);
    CHECK(test.size() == 20);
    CHECK(std::distance(test.begin(), test.lower_bound(10)) == 2);
    std::set<int> both = indices_of(*data.train);
    CHECK(both.size() == 80);
    both.insert(test.begin(), test.end());
    CHECK(both.size() == 100);
    validated.insert(test.begin(), test.end());
  }
  CHECK(validated.size() == 100);
}

TEST_CASE("a text's fold is one run, and training keeps its distance") {
  const DataSplits data = contiguous_fold(std::make_shared<Counting>(), 4, 1, 3);
  const std::set<int> test = indices_of(*data.test);
  CHECK(std::vector{*test.begin(), *test.rbegin(), static_cast<int>(test.size())} ==
        std::vector{25, 49, 25});
  const std::set<int> train = indices_of(*data.train);
  CHECK(train.size() == 69);
  CHECK(*train.upper_bound(21) == 53);
}

}  // namespace
}  // namespace halay::test
