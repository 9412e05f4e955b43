#include <cmath>

#include "collectives/engine/codec.h"
#include "tests/support/catch.h"
#include "tests/support/fixtures.h"
#include "tests/support/thread_ranks.h"

namespace halay::test {
namespace {

/// Computes the value of a positive 16-bit float from the definition of the format.
double value_of(unsigned bits, unsigned fraction_bits) {
  const int bias = (1 << (14 - fraction_bits)) - 1;
  const auto exponent = static_cast<int>(bits >> fraction_bits);
  const double fraction =
      std::ldexp(bits % (1U << fraction_bits), -static_cast<int>(fraction_bits));
  return exponent == 0 ? std::ldexp(fraction, 1 - bias) : std::ldexp(1 + fraction, exponent - bias);
}

TEMPLATE_TEST_CASE("every 16-bit float converts exactly, and rounds to the nearest even", "",
                   Float16, Bfloat16) {
  constexpr unsigned kFractionBits = std::is_same_v<TestType, Float16> ? 10 : 7;
  constexpr unsigned kInfinity = 0x7FFFU >> kFractionBits << kFractionBits;
  const auto bits_of = [](float value) -> unsigned {
    return std::bit_cast<std::uint16_t>(TestType(value));
  };
  int wrong = 0;
  for (unsigned bits = 0; bits < kInfinity; ++bits) {
    const double value = value_of(bits, kFractionBits);
    const auto halfway = static_cast<float>((value + value_of(bits + 1, kFractionBits)) / 2);
    const bool right =
        widen(std::bit_cast<TestType>(static_cast<std::uint16_t>(bits + 0x8000))) == -value &&
        bits_of(static_cast<float>(-value)) == bits + 0x8000 &&
        bits_of(halfway) == bits + bits % 2 && bits_of(std::nextafter(halfway, 0.0F)) == bits &&
        bits_of(std::nextafter(halfway, INFINITY)) == bits + 1;
    wrong += right ? 0 : 1;
  }
  CHECK(wrong == 0);
  CHECK(widen(TestType(INFINITY)) == INFINITY);
  CHECK(std::isnan(widen(TestType(std::bit_cast<float>(0x7F800001U)))));
}

TEST_CASE(
    "encoding again changes nothing, also where the largest value rounds up to a power of two") {
  std::vector<float> values{1.9999F, 0x3p-38F, 0x1.8p-30F, -1e-9F};
  std::vector<std::byte> encoded(collectives::encoded_bytes(Compression::kFloat16, 4));
  collectives::encode(Compression::kFloat16, values, encoded.data());
  CHECK(values[0] == 2);
  std::vector<float> again(4);
  collectives::decode(Compression::kFloat16, encoded.data(), again);
  collectives::encode(Compression::kFloat16, again, encoded.data());
  CHECK(again == values);
}

TEST_CASE(
    "compression halves the bytes, keeps large and tiny values, and leaves replicas identical") {
  Job job(GENERATE(values<std::vector<int>>({{0, 1, 2}, {0, 0, 1, 1, 2}})));
  job.engine.algorithm = GENERATE(Algorithm::kAuto, Algorithm::kRing);
  const Compression format = GENERATE(Compression::kFloat16, Compression::kBfloat16);
  const float scale = GENERATE(1e-20F, 1e20F);
  CAPTURE(job.hosts, name_of(job.engine.algorithm), name_of(format), scale);
  constexpr std::int64_t kElements = 50'001;
  std::atomic<std::int64_t> bytes = 0;
  job.wire_bytes = &bytes;
  const auto sums = [&](Compression compression) {
    bytes = 0;
    return gather_ranks(job, [&](Communicator& group) {
      std::vector<float> values(kElements);
      // The values within one block differ by a factor of up to 2^24.
      for (int i = 0; i < kElements; ++i)
        values[i] = std::ldexp(scale, -i % 25) * (1 + test_random(group.rank()).uniform(i));
      group.run({.kind = Collective::Kind::kAllreduce,
                 .buffer = view_of(values),
                 .compression = compression});
      return values;
    });
  };
  const std::vector<float> exact = sums(Compression::kNone)[0];
  const auto full_bytes = static_cast<double>(bytes);
  const auto compressed = sums(format);
  CHECK_THAT(static_cast<double>(bytes) / full_bytes, WithinAbs(0.5, 0.005));
  CHECK((compressed == std::vector(job.ranks(), compressed[0])));
  double error = 0;
  for (std::int64_t i = 0; i < kElements; ++i)
    error = std::max<double>(error, std::abs(compressed[0][i] / exact[i] - 1));
  // Each rank rounds a value at most once.
  CHECK(error <= job.ranks() * (format == Compression::kFloat16 ? 0x1p-11 : 0x1p-8));
}

TEST_CASE("compression passes NaN and infinity on") {
  const Compression format = GENERATE(Compression::kFloat16, Compression::kBfloat16);
  const auto results = gather_ranks(3, [&](Communicator& group) {
    std::vector<float> values(9000, 1);
    values[5] = group.rank() == 1 ? NAN : 1;
    values[8000] = group.rank() == 0 ? -INFINITY : 1;
    group.run(
        {.kind = Collective::Kind::kAllreduce, .buffer = view_of(values), .compression = format});
    return std::isnan(values[5]) && values[8000] == -INFINITY && values[4000] == 3 ? 1 : 0;
  });
  CHECK(results == std::vector(3, 1));
}

}  // namespace
}  // namespace halay::test
