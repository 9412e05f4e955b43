#include <algorithm>

#include "core/io/atomic_file.h"
#include "halay/base/errors.h"
#include "launcher/cli/command.h"
#include "launcher/report/page.h"
#include "launcher/runtime/print.h"

namespace halay::cli {
namespace {

/// Returns each of `names` once, without a slash at its end.
std::vector<Path> folders_of(const std::vector<std::string>& names) {
  if (names.empty()) throw InputError("report needs a folder: halay report DIR...");
  std::vector<Path> folders;
  for (const Path name : names) {
    const Path folder = name.has_filename() ? name : name.parent_path();
    std::error_code error;
    if (!std::filesystem::is_directory(folder, error))
      reject_file(folder, error ? error.message() : "is not a folder; give the --out of a run");
    const auto same = [&](const Path& other) { return equivalent(other, folder, error); };
    if (std::none_of(folders.begin(), folders.end(), same)) folders.push_back(folder);
  }
  return folders;
}

Path write_report(const Flags& flags) {
  const std::vector<Path> folders = folders_of(flags.operands);
  Path out = flags.get<std::string>("out").value_or(folders[0] / "report.html");
  if (out.extension() != ".html") reject_file(out, "--out must be a file that ends in .html");

  std::vector<report::RunRecord> runs;
  std::vector<report::SearchRecord> searches;
  for (const Path& folder : folders) {
    if (report::holds_search(folder)) {
      searches.push_back(report::read_search(folder));
      if (report::holds_run(folder / "refit")) runs.push_back(report::read_run(folder / "refit"));
    } else if (report::holds_run(folder)) {
      runs.push_back(report::read_run(folder));
    } else {
      reject_file(folder, "holds no run and no search; give the --out of `train` or `search`");
    }
  }
  if (out.has_parent_path()) make_folder(out.parent_path());
  replace_file(out, report::page_of(runs, searches));
  return out;
}

void run_report(const Flags& flags) { print_result(write_report(flags).string()); }

}  // namespace

Command report_command() {
  return {
      .name = "report",
      .summary = "Draw runs and searches on one HTML page.",
      .usage = "DIR... [--out FILE]",
      .groups = {{"Report", {text_flag("out", "FILE", "Default: report.html in the first DIR.")}}},
      .examples = R"(
  One run, which may still be going:
    halay report runs/first
  Several, drawn together:
    halay report --out compared.html runs/first runs/sgd
)",
      .takes_operands = true,
      .run_alone = run_report};
}

}  // namespace halay::cli
