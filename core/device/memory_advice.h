#pragma once

namespace halay {

/// Ends the message of a device that is out of memory.
inline constexpr const char* kMemoryAdvice =
    "lower the batch, raise --accumulate, or split dense layers over ranks with --model-parallel";

}  // namespace halay
