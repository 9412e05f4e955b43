#include "collectives/engine/widening.h"

#include <algorithm>

#include "core/base/widened.h"
#include "core/comm/collective_traits.h"

namespace halay::collectives {
namespace {

template <class T>
using Wide = std::conditional_t<std::is_integral_v<T>, std::int64_t, float>;

template <class To, class From>
void convert(BufferView from, BufferView to) {
  const std::span values = from.as<From>();
  std::transform(values.begin(), values.end(), to.as<To>().begin(), [](From value) {
    return static_cast<To>(static_cast<Widened<To>>(static_cast<Widened<From>>(value)));
  });
}

}  // namespace

bool Widening::is_needed(const Collective& collective, bool sums_at_once) {
  if (!sum_may_overflow(collective) || collective.check_only) return false;
  return collective.buffer.type != DataType::kFloat16 || !sums_at_once;
}

const Collective& Widening::begin(const Collective& narrow) {
  narrow_ = narrow.buffer;
  wide_ = narrow;
  visit_type(narrow_.type, [&]<class T>(T /*zero*/) {
    storage_.resize(divide_up(narrow_.elements * std::int64_t{sizeof(Wide<T>)}, 8));
    wide_.buffer = {reinterpret_cast<std::byte*>(storage_.data()), narrow_.elements,
                    data_type_of<Wide<T>>()};
    convert<Wide<T>, T>(narrow_, wide_.buffer);
  });
  // The float32 copy is sent compressed. That keeps the messages as small as float16, and cannot
  // overflow since each block has its own exponent.
  if (narrow_.type == DataType::kFloat16 && narrow.kind == Collective::Kind::kAllreduce)
    wide_.compression = Compression::kFloat16;
  return wide_;
}

void Widening::end() {
  visit_type(narrow_.type,
             [&]<class T>(T /*zero*/) { convert<T, Wide<T>>(wide_.buffer, narrow_); });
}

}  // namespace halay::collectives
