#pragma once

// All that a training program needs. docs/library.md is the guide.

#include "halay/collectives.h"
#include "halay/context.h"
#include "halay/data/loader.h"
#include "halay/data/open.h"
#include "halay/graph/layers.h"
#include "halay/graph/model.h"
#include "halay/models/catalog.h"
#include "halay/models/model_file.h"
#include "halay/optim/distributed_optimizer.h"
#include "halay/optim/rate_schedule.h"
#include "halay/train/checkpoint.h"
#include "halay/train/evaluator.h"
#include "halay/train/generator.h"
#include "halay/train/predictor.h"
#include "halay/train/replicas.h"
#include "halay/train/stop_signals.h"
#include "halay/train/timeline.h"
#include "halay/train/weights.h"
