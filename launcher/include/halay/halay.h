#pragma once

// All that a training program needs. docs/library.md is the guide.

#include "core/base/errors.h"
#include "core/comm/agreement.h"
#include "core/data/loader.h"
#include "core/data/open.h"
#include "core/graph/layers.h"
#include "core/graph/model.h"
#include "core/optim/distributed_optimizer.h"
#include "core/optim/rate_schedule.h"
#include "core/train/checkpoint.h"
#include "core/train/evaluator.h"
#include "core/train/generator.h"
#include "core/train/predictor.h"
#include "core/train/replicas.h"
#include "core/train/stop_signals.h"
#include "core/train/timeline.h"
#include "core/train/weights.h"
#include "launcher/context.h"
#include "models/catalog.h"
#include "models/file/model_file.h"
