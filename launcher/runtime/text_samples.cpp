#include "launcher/runtime/text_samples.h"

#include <nlohmann/json.hpp>

#include "core/base/log.h"
#include "core/base/text.h"
#include "core/graph/model_impl.h"
#include "halay/infer/generator.h"
#include "launcher/runtime/print.h"

namespace halay {

void TextSamples::print(std::int64_t step) const {
  // The parts of a split model must all take part.
  if (world_.rank() >= layout_of(model_).parts()) return;
  const Schema& schema = data_.schema;
  const DatasetPointer& evaluated = data_.validation ? data_.validation : data_.test;
  std::vector<float> window(schema.sample[0]);
  (evaluated ? evaluated : data_.train)->read(0, window);
  log::set_status_line("");
  for (const double temperature : {0.5, 1.0, 1.5}) {
    const GenerationOptions options{
        .words = 30, .temperature = temperature, .seed = static_cast<std::uint64_t>(step)};
    const std::string text = words_of(generate(model_, window, options).ids, schema);
    const nlohmann::ordered_json record{
        {"event", "sample"}, {"step", step}, {"temperature", temperature}, {"text", text}};
    print_result(world_, json_ ? record.dump()
                               : fmt::format("step {}, temperature {:.1f}: {}", step, temperature,
                                             printable(text)));
  }
}

}  // namespace halay
