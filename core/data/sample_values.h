#pragma once

#include <cstdint>
#include <vector>

#include "core/base/widened.h"
#include "halay/data/tensor_spec.h"
#include "halay/device/buffer.h"

namespace halay {

/// Returns an element of a host buffer of any type.
inline double value_at(BufferView values, std::int64_t index) {
  return visit_type(values.type, [&]<class T>(T /*zero*/) {
    return static_cast<double>(static_cast<Widened<T>>(values.as<T>()[index]));
  });
}

/// Host memory for the tensors of one sample.
class SampleBuffer {
 public:
  explicit SampleBuffer(const std::vector<TensorSpec>& specs);
  SampleBuffer(const SampleBuffer&) = delete;
  SampleBuffer& operator=(const SampleBuffer&) = delete;

  const std::vector<BufferView>& views() const { return views_; }

 private:
  std::vector<std::vector<std::byte>> memory_;
  std::vector<BufferView> views_;
};

/// Describes the target of a data set whose labels are one of `classes`, or numbers if that is 0.
TensorSpec label_spec(std::int64_t classes);

/// Stores the label of sample `index` in such a target. Throws InputError if it is no valid class.
void store_label(std::int64_t index, double label, std::int64_t classes, BufferView target);

}  // namespace halay
