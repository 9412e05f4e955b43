#pragma once

// Include this header in a libtorch program, and link halay::collectives beside libtorch.
// docs/libtorch.md is the guide.

#include "halay/collectives.h"
#include "halay/torch/distributed_optimizer.h"
#include "halay/torch/sampler.h"
#include "halay/torch/tensors.h"
