#include "core/base/cores.h"

#include "tests/support/catch.h"

namespace halay::test {
namespace {

TEST_CASE("threads follow a rank's share of its cores") {
  const Cores six{0, 1, 2, 3, 4, 5};
  CHECK(fair_threads({six}, 0, {}) == 6);
  CHECK(fair_threads({six, six, six}, 1, {}) == 2);
  CHECK(fair_threads({{0}, {1, 2, 3}}, 1, {}) == 3);
  CHECK(fair_threads({{0, 1}, {0, 1}, {2, 3}}, 2, {}) == 2);
  CHECK(fair_threads({{0}, {0}, {0}}, 0, {}) == 1);
}

TEST_CASE("a container's quota caps the threads") {
  const Cores eight{0, 1, 2, 3, 4, 5, 6, 7};
  CHECK(fair_threads({eight, eight}, 0, 4.5) == 2);
}

TEST_CASE("idle cores are those that no rank may use") {
  CHECK(idle_cores({{0}, {1}}, {0, 1, 2, 3, 4}) == 3);
  CHECK(idle_cores({{0, 1}}, {0, 1}) == 0);
}

}  // namespace
}  // namespace halay::test
