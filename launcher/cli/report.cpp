#include "core/base/log.h"
#include "core/io/atomic_file.h"
#include "halay/base/errors.h"
#include "launcher/cli/command.h"
#include "launcher/report/folders.h"
#include "launcher/report/page.h"
#include "launcher/runtime/print.h"

namespace halay::cli {
namespace {

Path write_report(const Flags& flags) {
  if (flags.operands.empty()) throw InputError("report needs a folder: halay report DIR...");
  const std::vector<Path> folders = report::find_runs(flags.operands);
  Path out = flags.get<std::string>("out").value_or(Path(flags.operands[0]) / "report.html");
  if (out.extension() != ".html") reject_file(out, "--out must be a file that ends in .html");

  std::vector<report::RunRecord> runs;
  std::vector<report::SearchRecord> searches;
  for (const report::RunStatus& status : report::read_statuses(folders)) {
    try {
      status.is_search ? searches.push_back(report::read_search(status))
                       : runs.push_back(report::read_run(status));
    } catch (const InputError& error) {
      if (runs.empty() && searches.empty() && status.path == folders.back()) throw;
      log::warning(std::string(error.what()) + "; the folder is left out");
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
  All that lies below a folder:
    halay report runs
)",
      .takes_operands = true,
      .run_alone = run_report};
}

}  // namespace halay::cli
