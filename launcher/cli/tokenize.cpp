#include "core/base/cores.h"
#include "core/base/log.h"
#include "core/base/terminal.h"
#include "core/base/text.h"
#include "core/data/tokenizer/encode_stream.h"
#include "core/data/tokens/token_files.h"
#include "core/data/tokens/token_layout.h"
#include "launcher/cli/command.h"
#include "launcher/runtime/output_paths.h"

namespace halay::cli {
namespace {

namespace fs = std::filesystem;

/// Redraws one line on a terminal, and otherwise logs a line now and then.
class TextProgress {
 public:
  explicit TextProgress(const TextStream& text) : text_(text) {
    std::error_code has_no_size;
    const std::uintmax_t bytes = fs::file_size(text.path(), has_no_size);
    if (!has_no_size) total_bytes_ = static_cast<double>(bytes);
  }
  TextProgress(const TextProgress&) = delete;
  TextProgress& operator=(const TextProgress&) = delete;
  ~TextProgress() { log::set_status_line(""); }

  void show(std::int64_t tokens) {
    if (has_shown_ && since_shown_.elapsed() < Seconds(columns_ > 0 ? 0.2 : 10)) return;
    has_shown_ = true;
    since_shown_.restart();
    std::string line = counted(tokens, "token");
    const auto done = static_cast<double>(text_.position_bytes());
    if (total_bytes_ > 0 && done > 0) {
      line = fmt::format("{:.0f}% of {:.1f} MB: {}, {} left", 100 * done / total_bytes_,
                         total_bytes_ / 1e6, line,
                         duration_text(clock_.elapsed() * (total_bytes_ / done - 1)));
    }
    columns_ > 0 ? log::set_status_line(line.substr(0, columns_ - 1)) : log::info(line);
  }

 private:
  const TextStream& text_;
  double total_bytes_ = 0;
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

void check_paths(const Path& data, const Path& out, const Flags& flags) {
  std::error_code ignored;
  if (fs::is_directory(data, ignored))
    reject_file(data, "is a folder, but tokenize takes one text; give each its own --out");
  if (fs::is_regular_file(data, ignored) && tokens::form_of(data) != tokens::Form::kText) {
    reject_file(data,
                "is no plain text; `halay train` reads JSON lines and token files as they are");
  }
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
  check_paths(data, out, flags);
  const Tokenizer tokenizer = tokenizer_for(flags);
  const auto threads = static_cast<int>(
      flags.get<std::int64_t>("threads").value_or(fair_threads({given_cores()}, 0, core_quota())));

  const Stopwatch clock;
  TextStream text(data, flags.get<std::string>("encoding").value_or("UTF-8"));
  if (out.has_parent_path()) make_folder(out.parent_path());
  tokens::TokenFileWriter file(out, tokenizer.size());
  {
    TextProgress progress(text);
    encode_stream(text, tokenizer, tokenizer.size(), threads,
                  [&](std::span<const std::int32_t> ids) {
                    file.write(ids);
                    progress.show(file.count());
                  });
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
                       text_flag("data", "FILE", "A text, which may be gzipped, or a pipe."),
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
