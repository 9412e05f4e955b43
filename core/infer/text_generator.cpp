#include "halay/infer/text_generator.h"

#include "core/base/log.h"
#include "core/base/text.h"
#include "core/data/tokenizer/encode_stream.h"
#include "core/infer/logits.h"
#include "core/infer/sampling.h"
#include "core/io/utf8.h"
#include "halay/infer/decoder.h"

namespace halay {
namespace {

Tokenizer tokenizer_of(const Schema& schema) {
  std::optional<Tokenizer> tokenizer =
      Tokenizer::from_format(schema.tokens.value_or(TokenFormat()));
  if (!tokenizer)
    throw InputError("the model has no tokenizer, so it cannot write text; give --tokenizer");
  return std::move(*tokenizer);
}

/// Joins tokens' bytes, and holds back those of an unfinished character.
class TextWriter {
 public:
  TextWriter(std::string& text, const TextGenerator::TakeText& take) : text_(text), take_(take) {}

  void add(std::string_view bytes) {
    held_ += bytes;
    release(utf8::finished_bytes(held_));
  }

  void finish() { release(held_.size()); }

 private:
  void release(std::size_t bytes) {
    const std::string piece = utf8::repaired(std::string_view(held_).substr(0, bytes));
    held_.erase(0, bytes);
    text_ += piece;
    if (take_ && !piece.empty()) take_(piece);
  }

  std::string& text_;
  const TextGenerator::TakeText& take_;
  std::string held_;
};

}  // namespace

TextGenerator::TextGenerator(Model& model, const Schema& schema)
    : model_(model),
      tokenizer_(tokenizer_of(schema)),
      end_ids_(schema.tokens->end_ids),
      context_(schema.tokens->context > 0 ? schema.tokens->context : schema.sample.at(0)) {}

std::int32_t TextGenerator::start_id() const {
  const std::int64_t vocabulary = model_.graph().output_count();
  if (!end_ids_.empty() && end_ids_[0] < vocabulary) return end_ids_[0];
  const std::int32_t line_break = tokenizer_.id_of("\n").value_or(0);
  return line_break < vocabulary ? line_break : 0;
}

GeneratedText TextGenerator::generate(std::span<const std::int32_t> prompt,
                                      const TextOptions& options, const TakeText& take) {
  require_in_vocabulary(prompt, tokenizer_, model_.graph().output_count());
  const std::int64_t context = options.context > 0 ? options.context : context_;
  if (std::ssize(prompt) > context) {
    log::warning(fmt::format("the model sees only the last {} of the prompt's {} tokens", context,
                             prompt.size()));
    prompt = prompt.last(context);
  }
  std::vector<std::int32_t> sequence(prompt.begin(), prompt.end());
  if (sequence.empty()) sequence.push_back(start_id());
  Decoder decoder(model_, std::min(context, std::ssize(sequence) + options.tokens));
  GeneratedText result;
  TextWriter writer(result.text, take);
  for (std::int64_t step = 0; step < options.tokens; ++step) {
    std::int64_t unseen = step == 0 ? std::ssize(sequence) : 1;
    if (decoder.size() == decoder.capacity()) {
      // Keys depend on their positions, so the cache cannot just drop its oldest.
      decoder.clear();
      unseen = divide_up(context, 2);
    }
    const std::vector<double> scores =
        log_softmax(decoder.append(std::span(sequence).last(unseen)));
    const auto id = static_cast<std::int32_t>(draw_next(scores, options.sampling, step));
    sequence.push_back(id);
    result.ids.push_back(id);
    result.log_probability += scores[id];
    if (std::find(end_ids_.begin(), end_ids_.end(), id) != end_ids_.end()) break;
    writer.add(tokenizer_.bytes_of(id));
  }
  writer.finish();
  return result;
}

}  // namespace halay
