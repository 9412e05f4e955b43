#include "launcher/runtime/start_log.h"

#include <spdlog/fmt/ranges.h>

#include "core/base/log.h"
#include "core/base/text.h"
#include "launcher/settings/job_flags.h"

namespace halay {

std::string describe_splits(const DataSplits& data) {
  std::string text = fmt::format("{} training", data.train->size());
  if (data.validation)
    text += fmt::format("{} {} validation", data.test ? "," : " and", data.validation->size());
  if (data.test) text += fmt::format(" and {} test", data.test->size());
  return fmt::format("{} samples of {}", text, shape_text(data.train->sample_shape()));
}

void log_split(const Split& split, const ParameterLayout& layout) {
  std::vector<std::string> names;
  for (const Parameter& parameter : layout.parameters()) {
    if (parameter.is_split()) names.push_back(parameter.name);
  }
  log::info(fmt::format("{} of {} ranks, each of which holds a part of {}",
                        counted(split.replicas().size(), "group"), split.parts(),
                        fmt::join(names, ", ")));
}

void log_compression(const Flags& flags, const Context& job) {
  const Algorithm algorithm = job_options(flags).algorithm;
  if (algorithm == Algorithm::kDoubling) {
    log::info("--compression has no effect with --algorithm doubling");
  } else if (job.local_size() == job.size() && algorithm != Algorithm::kRing) {
    log::info("--compression has no effect: on one host, gradients travel through no wire");
  }
  if (job.device().memory() == Memory::kDevice)
    log::info(
        "compressed gradients are staged through host memory, where they are added in float32");
}

}  // namespace halay
