#include "launcher/runtime/text_samples.h"

#include <nlohmann/json.hpp>

#include "core/base/log.h"
#include "core/base/text.h"
#include "halay/infer/generator.h"
#include "launcher/settings/job_flags.h"

namespace halay {

void print_text_samples(const Communicator& world, Model& model, const Dataset& prompts,
                        const Schema& schema, std::int64_t step, bool json) {
  // The parts of a split model must all take part.
  if (world.rank() >= model.layout().parts()) return;
  std::vector<float> window(schema.sample[0]);
  prompts.read(0, window);
  log::set_status_line("");
  for (const double temperature : {0.5, 1.0, 1.5}) {
    const GenerationOptions options{
        .words = 30, .temperature = temperature, .seed = static_cast<std::uint64_t>(step)};
    const std::string text = words_of(generate(model, window, options).ids, schema);
    const nlohmann::ordered_json record{
        {"event", "sample"}, {"step", step}, {"temperature", temperature}, {"text", text}};
    print_result(world, json ? record.dump()
                             : fmt::format("step {}, temperature {:.1f}: {}", step, temperature,
                                           printable(text)));
  }
}

}  // namespace halay
