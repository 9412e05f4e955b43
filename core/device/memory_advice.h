#pragma once

namespace halay {

/// This advice ends every device's out-of-memory message.
inline constexpr const char* kMemoryAdvice =
    "lower the batch, raise --accumulate, or give --recompute or --shard parameters";

}  // namespace halay
