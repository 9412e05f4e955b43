#pragma once

namespace halay {

/// This advice ends every device's out-of-memory message.
inline constexpr const char* kMemoryAdvice =
    "lower the batch, raise --accumulate, or split dense layers over ranks with --model-parallel";

}  // namespace halay
