#pragma once

// This header has all that a training program needs. docs/library.md is the guide.

#include "halay/checkpoint/checkpoint.h"
#include "halay/checkpoint/weights.h"
#include "halay/collectives.h"
#include "halay/context.h"
#include "halay/data/loader.h"
#include "halay/data/open.h"
#include "halay/graph/layers.h"
#include "halay/graph/model.h"
#include "halay/infer/generator.h"
#include "halay/infer/predictor.h"
#include "halay/load_model.h"
#include "halay/models/catalog.h"
#include "halay/models/model_file.h"
#include "halay/optim/rate_schedule.h"
#include "halay/parallel/distributed_optimizer.h"
#include "halay/parallel/replicas.h"
#include "halay/train/evaluator.h"
#include "halay/train/stop_signals.h"
#include "halay/train/trainer.h"
