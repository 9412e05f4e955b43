#include <array>

#include "core/base/cores.h"
#include "core/base/in_threads.h"
#include "core/base/log.h"
#include "core/base/terminal.h"
#include "core/base/text.h"
#include "core/data/tokenizer/encode_stream.h"
#include "core/data/tokens/json_lines.h"
#include "core/data/tokens/token_files.h"
#include "core/data/tokens/token_layout.h"
#include "launcher/cli/command.h"
#include "launcher/runtime/output_paths.h"
#include "models/hugging_face/folder.h"
#include "models/hugging_face/tokenizer_files.h"

namespace halay::cli {
namespace {

namespace fs = std::filesystem;

/// Redraws one line on a terminal, and otherwise logs a line now and then.
class TextProgress {
 public:
  explicit TextProgress(const std::vector<Path>& paths) {
    for (const Path& path : paths) {
      std::error_code has_no_size;
      const std::uintmax_t bytes = fs::file_size(path, has_no_size);
      if (!has_no_size) total_bytes_ += static_cast<double>(bytes);
    }
  }
  TextProgress(const TextProgress&) = delete;
  TextProgress& operator=(const TextProgress&) = delete;
  ~TextProgress() { log::set_status_line(""); }

  void show(const TextStream& text, std::int64_t tokens) {
    if (has_shown_ && since_shown_.elapsed() < Seconds(columns_ > 0 ? 0.2 : 10)) return;
    has_shown_ = true;
    since_shown_.restart();
    std::string line = counted(tokens, "token");
    const auto done = static_cast<double>(finished_bytes_ + text.position_bytes());
    if (total_bytes_ > 0 && done > 0) {
      line = fmt::format("{:.0f}% of {:.1f} MB: {}, {} left", 100 * done / total_bytes_,
                         total_bytes_ / 1e6, line,
                         duration_text(clock_.elapsed() * (total_bytes_ / done - 1)));
    }
    columns_ > 0 ? log::set_status_line(line.substr(0, columns_ - 1)) : log::info(line);
  }

  void finish(const TextStream& text) { finished_bytes_ += text.position_bytes(); }

 private:
  double total_bytes_ = 0;
  std::int64_t finished_bytes_ = 0;
  int columns_ = terminal_columns();
  bool has_shown_ = false;
  Stopwatch clock_;
  Stopwatch since_shown_;
};

Tokenizer tokenizer_for(const Flags& flags) {
  if (flags.has("tokenizer")) return Tokenizer::from_file(flags.required_text("tokenizer"));
  if (!flags.has("model")) throw InputError("--model or --tokenizer is required");
  const Path folder = flags.required_text("model");
  if (std::error_code ignored; !fs::is_directory(folder, ignored))
    reject_file(folder, "is no folder; --model takes one that holds a tokenizer.json");
  return Tokenizer::from_file(folder);
}

/// Returns the end-of-text token that `train` would put between documents.
std::int32_t end_id_for(const Flags& flags) {
  namespace hugging_face = models::hugging_face;
  const bool has_folder =
      flags.has("model") && hugging_face::is_model_folder(flags.required_text("model"));
  models::Definition model = has_folder ? hugging_face::read_folder(flags.required_text("model"))
                                        : models::Definition{.input = InputKind::kTokens};
  if (flags.has("tokenizer") || !has_folder)
    model = hugging_face::with_tokenizer(
        model, flags.required_text(flags.has("tokenizer") ? "tokenizer" : "model"));
  if (model.tokens.end_ids.empty())
    throw InputError("the tokenizer has no end-of-text token to put between documents");
  return model.tokens.end_ids[0];
}

tokens::SplitFiles files_of(const Path& data) {
  if (std::error_code ignored; fs::is_other(data, ignored))
    return {data, tokens::Form::kText, {data}};
  const tokens::Layout layout = tokens::find_layout(data);
  std::vector<tokens::SplitFiles> splits;
  for (const auto& split : {layout.train, layout.validation, layout.test}) {
    if (split) splits.push_back(*split);
  }
  if (splits.size() > 1) reject_file(data, "holds several splits; give each its own --out");
  if (splits[0].form == tokens::Form::kIds)
    reject_file(data, "is no plain text; `halay train` reads token files as they are");
  return splits[0];
}

using TakeIds = std::function<void(std::span<const std::int32_t>)>;

/// Encodes the "text" of each JSON line, and `end_id` after it.
void encode_lines(TextStream& text, const Tokenizer& tokenizer, std::int32_t end_id, int threads,
                  const TakeIds& take) {
  tokens::for_each_line(text, [&](std::span<const tokens::Line> lines) {
    std::vector<std::vector<std::int32_t>> ids(lines.size());
    in_threads(std::ssize(lines), std::clamp<std::int64_t>(std::ssize(lines), 1, threads),
               [&](Range share) {
                 for (std::int64_t i = share.begin; i < share.end; ++i) {
                   const auto reject = [&](std::string_view cause) {
                     reject_file(text.path(), fmt::format("line {}: {}", lines[i].number, cause));
                   };
                   const tokens::TextSample sample =
                       tokens::parse_sample(lines[i], text.path(), true);
                   if (!sample.prompt.empty())
                     reject(
                         "has a prompt, which a token file cannot mark; `halay train` reads such "
                         "JSON lines as they are");
                   try {
                     ids[i] = tokenizer.encode(sample.completion);
                   } catch (const TextError& error) {
                     reject(error.what());
                   }
                   ids[i].push_back(end_id);
                 }
               });
    for (const std::vector<std::int32_t>& some : ids) take(some);
  });
}

void check_out(const Path& out, const Flags& flags) {
  std::error_code ignored;
  if (fs::is_directory(out, ignored))
    reject_file(out, "is a folder; give a file such as train.bin");
  refuse_harmful_output(flags, "out");
  // The name is how `train` knows bare ids, and it keeps a text from being replaced by mistake.
  if (out.extension() != ".bin" && out != "-" && !fs::is_other(out, ignored))
    reject_file(out, "--out must be a file that ends in .bin");
  if (fs::exists(out, ignored) && out.filename().string().starts_with("pytorch_model"))
    reject_file(out, "holds weights, and would be overwritten");
}

void run_tokenize(const Flags& flags) {
  const Path data = flags.required_text("data");
  const Path out = flags.required_text("out");
  const tokens::SplitFiles files = files_of(data);
  check_out(out, flags);
  const Tokenizer tokenizer = tokenizer_for(flags);
  const auto threads = static_cast<int>(
      flags.get<std::int64_t>("threads").value_or(fair_threads({given_cores()}, 0, core_quota())));

  const bool has_lines = files.form == tokens::Form::kJsonLines;
  const std::array end{has_lines || files.paths.size() > 1 ? end_id_for(flags) : 0};

  const Stopwatch clock;
  if (out.has_parent_path()) make_folder(out.parent_path());
  tokens::TokenFileWriter file(out, tokenizer.size());
  {
    TextProgress progress(files.paths);
    for (const Path& path : files.paths) {
      TextStream text(path, flags.get<std::string>("encoding").value_or("UTF-8"));
      const auto take = [&](std::span<const std::int32_t> ids) {
        file.write(ids);
        progress.show(text, file.count());
      };
      if (has_lines) {
        encode_lines(text, tokenizer, end[0], threads, take);
      } else {
        if (file.count() > 0) file.write(end);
        encode_stream(text, tokenizer, tokenizer.size(), threads, take);
      }
      progress.finish(text);
    }
  }
  if (file.count() == 0) reject_file(data, "is empty");
  file.commit();
  log::info(fmt::format("wrote {} of {} bits to {}, in {:.1f} s on {}",
                        counted(file.count(), "token"), file.is_wide() ? 32 : 16, out.string(),
                        clock.elapsed().count(), counted(threads, "thread")));
}

}  // namespace

Command tokenize_command() {
  return {.name = "tokenize",
          .summary = "Turn a text into a token file, which train reads without loading it.",
          .usage = "--model DIR --data FILE.txt --out FILE.bin [FLAGS]",
          .groups = {{"Tokenizing",
                      {text_flag("model", "DIR", "A Hugging Face folder with a tokenizer.json."),
                       text_flag("tokenizer", "PATH",
                                 "A tokenizer.json or its folder, in place of the model's."),
                       text_flag("data", "PATH",
                                 "A text or JSON lines of texts, which may be gzipped; a folder of "
                                 "these; or a pipe of text."),
                       text_flag("out", "FILE", "The token file. Its name ends in .bin."),
                       text_flag("encoding", "NAME",
                                 "That of a text without a byte-order mark. Default: UTF-8."),
                       integer_flag("threads", 1, "Default: one for each core.", 4096)}}},
          .examples = R"(
    halay tokenize --model gpt2-folder --data books.txt --out tokens/train.bin
  From a pipe:
    zstdcat web.txt.zst | halay tokenize --model DIR --data /dev/stdin --out tokens/train_web.bin
)",
          .run_alone = run_tokenize};
}

}  // namespace halay::cli
