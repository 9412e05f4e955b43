#include <nlohmann/json.hpp>
#include <spdlog/fmt/ranges.h>

#include "core/base/log.h"
#include "core/base/text.h"
#include "halay/comm/agreement.h"
#include "halay/infer/generator.h"
#include "launcher/cli/command.h"
#include "launcher/runtime/print.h"
#include "launcher/runtime/trained_model.h"

namespace halay::cli {
namespace {

Schema vocabulary_of(TrainedModel& trained, const Flags& flags) {
  run_together(trained.job().world(), [&] {
    if (trained.definition().input != InputKind::kWords) {
      throw InputError(fmt::format("--weights are for {}, which is no model of words",
                                   trained.definition().name));
    }
    if (!trained.saved_schema() && !flags.has("data")) {
      throw InputError(
          "--weights carry no vocabulary; give the text they were trained on as --data");
    }
  });
  return trained.saved_schema() ? *trained.saved_schema() : trained.open(true).schema;
}

void run_generate(const std::shared_ptr<Session>& session, const Flags& flags) {
  TrainedModel trained(session, flags);
  const Schema schema = vocabulary_of(trained, flags);
  Model& model = trained.load(schema);

  GenerationOptions options{
      .seed = static_cast<std::uint64_t>(flags.get<std::int64_t>("seed").value_or(0))};
  flags.read("words", options.words);
  flags.read("temperature", options.temperature);
  flags.read("beams", options.beams);
  if (flags.has("beams") && flags.has("temperature"))
    log::warning("--temperature has no effect with --beams");
  const Prompt prompt = read_prompt(flags.get<std::string>("prompt").value_or(""), schema);
  if (!prompt.unknown.empty()) {
    log::warning(fmt::format("the model does not know these words of the prompt: {}",
                             fmt::join(prompt.unknown, " ")));
  }

  // Every rank does the same, so none waits for long.
  Continuation result;
  run_together(session->world(), [&] { result = generate(model, prompt.window, options); });
  const std::string text = words_of(result.ids, schema);
  const nlohmann::ordered_json record{{"prompt", words_of(prompt.window, schema)},
                                      {"text", text},
                                      {"log_probability", result.log_probability}};
  print_result(session->world(), flags.on("json") ? record.dump() : printable(text));
  trained.close();
}

}  // namespace

Command generate_command() {
  Flag prompt = text_flag("prompt", "TEXT", "The text to continue. It may be short or empty.");
  prompt.any_text = true;
  return {.name = "generate",
          .summary = "Continue a text with a model of words.",
          .usage = "--weights FILE --prompt TEXT [FLAGS]",
          .groups = trained_model_flags(
              "Generation",
              {prompt, integer_flag("words", 1, "How many words to add. Default: 50.", 1e5),
               number_flag("temperature",
                           "Above 1 is wilder, and 0 takes the likeliest word. Default: 1."),
               integer_flag("beams", 1, "Search with N beams for the likeliest text.", 1024),
               integer_flag("seed", 0, "For the draws. Default: 0.", 1e19),
               switch_flag("json", "Print prompt, text and log_probability as JSON.")}),
          .examples = R"(
    halay generate --weights runs/words/model.safetensors --prompt "To be or not" --temperature 0.7
    halay generate --weights runs/words/model.safetensors --prompt "My lord" --beams 8 --words 12
)",
          .run = run_generate};
}

}  // namespace halay::cli
