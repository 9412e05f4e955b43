#include <nlohmann/json.hpp>
#include <spdlog/fmt/ranges.h>
#include <unistd.h>

#include <iostream>

#include "core/base/log.h"
#include "core/base/text.h"
#include "halay/comm/agreement.h"
#include "halay/infer/generator.h"
#include "halay/infer/text_generator.h"
#include "launcher/cli/command.h"
#include "launcher/runtime/print.h"
#include "launcher/runtime/trained_model.h"

namespace halay::cli {
namespace {

void check_flags(const TrainedModel& trained, const Flags& flags) {
  const models::Definition& model = trained.definition();
  if (model.input != InputKind::kWords && model.input != InputKind::kTokens)
    throw InputError(fmt::format("the weights are for {}, which is no model of words", model.name));
  if (!trained.saved_schema() && !flags.has("data"))
    throw InputError("--weights carry no vocabulary; give the text they were trained on as --data");
  if (flags.has("words") && flags.has("tokens"))
    throw InputError("--words and --tokens both set the length; give only one");
  if (model.input == InputKind::kTokens && flags.has("words"))
    throw InputError(fmt::format("--words does not fit {}, which counts --tokens", model.name));
  if (model.input == InputKind::kTokens && flags.has("beams")) {
    throw InputError(fmt::format(
        "--beams is only for models of words, and not for {}; --temperature 0 takes the likeliest "
        "token",
        model.name));
  }
  for (const char* flag : {"temperature", "top-k", "top-p"}) {
    if (flags.has("beams") && flags.has(flag))
      log::warning(fmt::format("--{} has no effect with --beams", flag));
  }
}

SamplingOptions sampling_of(const Flags& flags) {
  SamplingOptions options{
      .seed = static_cast<std::uint64_t>(flags.get<std::int64_t>("seed").value_or(0))};
  flags.read("temperature", options.temperature);
  flags.read("top-k", options.top_k);
  flags.read("top-p", options.top_p);
  return options;
}

void write_words(Model& model, const Schema& schema, const Flags& flags, bool prints) {
  const SamplingOptions sampling = sampling_of(flags);
  GenerationOptions options{.temperature = sampling.temperature,
                            .seed = sampling.seed,
                            .top_k = sampling.top_k,
                            .top_p = sampling.top_p};
  flags.read("words", options.words);
  flags.read("tokens", options.words);
  flags.read("beams", options.beams);
  const Prompt prompt = read_prompt(flags.get<std::string>("prompt").value_or(""), schema);
  if (!prompt.unknown.empty()) {
    log::warning(fmt::format("the model does not know these words of the prompt: {}",
                             fmt::join(prompt.unknown, " ")));
  }
  const Continuation result = generate(model, prompt.window, options);
  const std::string text = words_of(result.ids, schema);
  const nlohmann::ordered_json record{
      {"prompt", words_of(prompt.window, schema)},
      {"text", text},
      {"ids", std::vector<std::int32_t>(result.ids.begin(), result.ids.end())},
      {"log_probability", result.log_probability}};
  if (prints) print_result(flags.on("json") ? record.dump() : printable(text));
}

/// A terminal gets no control characters but line breaks and tabs. A file gets the exact text.
void print_piece(std::string_view piece) {
  static const bool is_terminal = ::isatty(STDOUT_FILENO) != 0;
  while (is_terminal && !piece.empty()) {
    const std::size_t end = std::min(piece.find_first_of("\n\t"), piece.size());
    std::cout << printable(piece.substr(0, end)) << piece.substr(end, 1);
    piece.remove_prefix(std::min(end + 1, piece.size()));
  }
  if (!(std::cout << piece << std::flush)) throw Error("cannot write to standard output");
}

void write_tokens(Model& model, const Schema& schema, const Flags& flags, bool prints) {
  TextGenerator generator(model, schema);
  TextOptions options{.sampling = sampling_of(flags)};
  flags.read("tokens", options.tokens);
  flags.read("window", options.context);
  if (const std::int64_t context = schema.tokens->context;
      context > 0 && options.context > context) {
    throw InputError(fmt::format("--window {} is longer than the model's context of {}",
                                 options.context, context));
  }
  const std::string prompt = flags.get<std::string>("prompt").value_or("");
  const bool streams = prints && !flags.on("json");
  GeneratedText result;
  try {
    result = generator.generate(generator.tokenizer().encode(prompt), options,
                                streams ? print_piece : nullptr);
  } catch (const TextError& error) {
    throw InputError(fmt::format("--prompt: {}", error.what()));
  }
  const nlohmann::ordered_json record{{"prompt", prompt},
                                      {"text", result.text},
                                      {"ids", result.ids},
                                      {"log_probability", result.log_probability}};
  if (prints) print_result(streams ? "" : record.dump());
}

void run_generate(const std::shared_ptr<Session>& session, const Flags& flags) {
  TrainedModel trained(session, flags);
  Communicator& world = session->world();
  run_together(world, [&] { check_flags(trained, flags); });
  const Schema schema =
      trained.saved_schema() ? *trained.saved_schema() : trained.open(true).schema;
  Model& model = trained.load(schema);
  // Every rank does the same, so none waits for long.
  run_together(world, [&] {
    (schema.tokens ? write_tokens : write_words)(model, schema, flags, world.rank() == 0);
  });
  trained.close();
}

}  // namespace

Command generate_command() {
  Flag prompt = text_flag("prompt", "TEXT", "The text to continue. It may be short or empty.");
  prompt.any_text = true;
  return {
      .name = "generate",
      .summary = "Continue a text with a language model.",
      .usage = "(--weights FILE | --model DIR) --prompt TEXT [FLAGS]",
      .groups = trained_model_flags(
          "Generation",
          {prompt, integer_flag("tokens", 1, "The most tokens to add. Default: 50.", 1e6),
           integer_flag("words", 1, "The same, for a model of words.", 1e5),
           number_flag("temperature",
                       "Above 1 is wilder, and 0 takes the likeliest token. Default: 1."),
           integer_flag("top-k", 0, "Draw among the N likeliest tokens. Default: 0, for all."),
           number_flag("top-p", "Draw among the likeliest tokens that hold this much probability.",
                       0, 1),
           integer_flag("beams", 1, "Search with N beams for the likeliest words.", 1024),
           integer_flag("seed", 0, "For the draws. Default: 0.", 1e19),
           switch_flag("json", "Print prompt, text, ids and log_probability as JSON.")}),
      .examples = R"(
    halay generate --model gpt2-folder --prompt "Once upon a time" --tokens 100 --top-p 0.9
    halay generate --weights runs/words/model.safetensors --prompt "To be or not" --temperature 0.7
    halay generate --weights runs/words/model.safetensors --prompt "My lord" --beams 8 --words 12
)",
      .run = run_generate};
}

}  // namespace halay::cli
