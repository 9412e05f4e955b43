#pragma once

#include <functional>
#include <vector>

#include "halay/base/path.h"
#include "halay/base/tensor.h"

namespace halay {

/// Opens a model's safetensors files as one, and leaves large tensors in them. Tensors that
/// `is_ignored` chooses by name may have any type. Throws InputError.
NamedTensors open_shards(const std::vector<Path>& paths,
                         const std::function<bool(const std::string&)>& is_ignored);

}  // namespace halay
