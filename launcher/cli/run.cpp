#include <wordexp.h>

#include <algorithm>
#include <iostream>
#include <sstream>

#include "core/base/environment.h"
#include "core/base/exit_status.h"
#include "core/base/files.h"
#include "core/base/text.h"
#include "core/io/encoding.h"
#include "core/io/unicode.h"
#include "halay/base/errors.h"
#include "launcher/cli/command_line.h"
#include "launcher/cli/horovodrun_flags.h"
#include "launcher/supervisor/supervisor.h"

namespace halay::cli {
namespace {

using supervisor::Words;

/// Repeated -x flags are joined with ASCII's unit separator, since a value may contain commas.
constexpr char kBetweenExports = '\x1F';

/// Splits `arguments` into halay's flags and the user's command, at "--" or else after the last
/// flag. Each flag gets its usual spelling.
std::pair<Words, Words> own_and_command(const Command& command, const Words& arguments) {
  Words own{arguments[0]};
  auto next = arguments.begin() + 1;
  for (; next != arguments.end() && next->starts_with('-') && *next != "--"; ++next) {
    const std::size_t equals = std::min(next->find('='), next->size());
    const std::string spelled = usual_spelling(next->substr(0, equals));
    own.push_back(spelled + next->substr(equals));
    const Flag* flag = find_flag(command.groups, spelled.substr(spelled.starts_with("--") ? 2 : 0));
    if (flag == nullptr || flag->kind == Flag::Kind::kSwitch || equals < next->size()) continue;
    if (next + 1 != arguments.end()) own.push_back(*++next);
    if (takes_two_values(*flag) && next + 1 != arguments.end()) own.back() += ' ' + *++next;
  }
  return {own, {next + (next != arguments.end() && *next == "--" ? 1 : 0), arguments.end()}};
}

supervisor::Hosts hosts_in(const Flags& flags) {
  const std::array sources{flags.has("hosts"), flags.has("hostfile"),
                           flags.has("host-discovery-script"), flags.on("srun")};
  if (std::count(sources.begin(), sources.end(), true) > 1)
    throw InputError("give only one of -H, --hostfile, --host-discovery-script and --srun");
  if (!flags.has("hosts") && !flags.has("hostfile")) return {};
  const std::string source = flags.get<std::string>("hostfile").value_or("-H");
  supervisor::Hosts hosts =
      supervisor::parse_hosts(flags.has("hosts") ? flags.required_text("hosts")
                                                 : decode_text(read_file(source, 1 << 20), source),
                              source);
  if (hosts.empty()) throw InputError(source + ": names no host");
  return hosts;
}

/// Parses the values of -x into entries of the form NAME or NAME=value. A comma within a value, as
/// in CUDA_VISIBLE_DEVICES=0,1, stays in the value unless a variable's name follows it.
Words variables_in(const std::string& lists) {
  Words variables;
  for (const std::string& list : split_list(lists, kBetweenExports)) {
    bool is_in_value = false;
    std::istringstream items(list);
    for (std::string item; std::getline(items, item, ',');) {
      const std::string name(trimmed(item.substr(0, item.find('='))));
      const bool has_value = item.find('=') != std::string::npos;
      const bool is_name = supervisor::is_variable_name(name);
      const bool is_variable = is_name && (has_value || std::getenv(name.c_str()) != nullptr);
      if (is_in_value && !is_variable) {
        variables.back() += ',' + item;
        continue;
      }
      if (!is_name)
        throw InputError(fmt::format("-x: {} is not a variable name", quoted_start(item)));
      variables.push_back(name + (has_value ? item.substr(item.find('=')) : ""));
      is_in_value = has_value;
    }
  }
  return variables;
}

/// Splits the value of a flag as a shell would, but runs no command.
Words shell_words(const Flags& flags, const std::string& name) {
  const std::string text = flags.get<std::string>(name).value_or("");
  wordexp_t expansion{};
  const int status = wordexp(text.c_str(), &expansion, WRDE_NOCMD | WRDE_UNDEF);
  if (status != 0) {
    std::string_view cause = "a quote or a bracket is not closed";
    if (status == WRDE_BADCHAR)
      cause = "put quotes around line breaks and any of | & ; < > ( ) { }";
    if (status == WRDE_BADVAL) cause = "it uses a variable that is not set";
    if (status == WRDE_CMDSUB) cause = "command substitution is not allowed";
    throw InputError(
        fmt::format("--{}: cannot split {} into words: {}", name, quoted_start(text), cause));
  }
  Words words(expansion.we_wordv, expansion.we_wordv + expansion.we_wordc);
  wordfree(&expansion);
  return words;
}

void check(const supervisor::Options& options) {
  const bool listed = !options.hosts.empty() || !options.discovery_script.empty();
  const bool in_slurm = environment_text("SLURM_JOB_ID").has_value();
  if (options.command.empty())
    throw InputError("run needs a command: halay run -np 2 -- halay train ...");
  if (options.ranks == 0 && !listed && !in_slurm && !options.as_horovod)
    throw InputError("run needs -np, or hosts");
  if (options.requeue && !in_slurm) throw InputError("--requeue works only inside a SLURM job");
  if ((options.min_ranks > 0 || options.max_ranks > 0) && !listed)
    throw InputError("--min-np and --max-np need --host-discovery-script, -H or --hostfile");
  if (options.max_ranks > 0 && options.max_ranks < std::max(options.ranks, options.min_ranks))
    throw InputError("--max-np is below -np or --min-np");
  if (const int needed = std::max(options.ranks, options.min_ranks);
      !options.hosts.empty() && needed > slots_of(options.hosts)) {
    throw InputError(fmt::format("{} need as many slots, but {} has {}", counted(needed, "rank"),
                                 host_list(options.hosts), slots_of(options.hosts)));
  }
}

supervisor::Options options_of(const Flags& flags, Words command) {
  const auto count = [&](const std::string& name, int otherwise) {
    return static_cast<int>(flags.get<std::int64_t>(name).value_or(otherwise));
  };
  const auto text = [&](const std::string& name) {
    return flags.get<std::string>(name).value_or("");
  };
  supervisor::Options options{.command = std::move(command),
                              .ranks = count("np", 0),
                              .hosts = hosts_in(flags),
                              .through_srun = flags.on("srun"),
                              .launcher_arguments = shell_words(flags, "mpi-args"),
                              .exported_variables = variables_in(text("export")),
                              .log_folder = text("log-dir"),
                              .as_horovod = flags.on("as-horovod"),
                              .max_ranks = count("max-np", 0),
                              .discovery_script = text("host-discovery-script"),
                              .requeue = flags.on("requeue")};
  options.min_ranks =
      count("min-np", options.discovery_script.empty() ? 0 : std::max(options.ranks, 1));
  options.max_restarts = count("max-restarts", options.min_ranks > 0 ? 10 : 0);
  options.restarts_after_losses = !flags.has("max-restarts");
  options.start_timeout =
      Seconds(flags.get<double>("start-timeout").value_or(options.start_timeout.count()));
  for (std::string& word : shell_words(flags, "binding-args"))
    options.launcher_arguments.push_back(std::move(word));
  apply_horovodrun_flags(flags, options);
  check(options);
  if (options.ranks == 0 && options.min_ranks == 0) options.ranks = slots_of(options.hosts);
  // A script that calls horovod.run starts its ranks itself.
  if (options.ranks == 0 && options.min_ranks == 0 && !environment_text("SLURM_JOB_ID"))
    options.ranks = 1;
  return options;
}

}  // namespace

int supervise_from(const std::vector<std::string>& arguments) {
  const std::vector<Command> commands{run_command()};
  auto [own, command] = own_and_command(commands[0], arguments);
  const Invocation invocation = parse_command_line(commands, own);
  const std::string text = invocation.text + horovodrun_answer(invocation.flags);
  if (text.empty()) return supervise(options_of(invocation.flags, std::move(command)));
  std::cout << text << std::flush;
  return kExitDone;
}

Command run_command() {
  Flag arguments =
      text_flag("mpi-args", "TEXT", "More arguments for mpirun or srun, quoted as in a shell.");
  arguments.any_text = true;
  arguments.separator = ' ';
  return {
      .name = "run",
      .summary = "Start a job through mpirun, and restart it if it fails.",
      .usage = "-np N [FLAGS] -- COMMAND...",
      .groups =
          {{"Ranks and hosts",
            {integer_flag("np", 1, "Also -np. The count of ranks. Default: one for each slot.",
                          1e6),
             list_flag("hosts", "Also -H. Hosts and their slots: a:4,b:4."),
             text_flag("hostfile", "FILE", "One host a line: a slots=4."),
             list_flag("export", "Also -x. More variables for the ranks: A,B or A=1.",
                       kBetweenExports),
             text_flag("log-dir", "DIR",
                       "Also keep each rank's output, in DIR/rank-N.log on its host."),
             arguments,
             switch_flag("as-horovod",
                         "Make `import horovod` get halay, and pass on all variables.")}},
           {"Restarts",
            {integer_flag("max-restarts", 0,
                          "The most restarts. Default: any number for a trainer that loses ranks, "
                          "and otherwise 0, or 10 with --min-np.",
                          1e6),
             integer_flag("min-np", 1, "Go on without lost hosts, down to this many ranks.", 1e6),
             integer_flag("max-np", 1, "Add new hosts, up to this many ranks. Default: all.", 1e6),
             text_flag("host-discovery-script", "FILE",
                       "Prints the hosts to use now, one a line: a:4."),
             number_flag("start-timeout",
                         "Seconds to wait for hosts, and for a launch. Default: 600.")}},
           {"SLURM",
            {switch_flag("srun", "Start the ranks with srun --mpi=pmix."),
             switch_flag("requeue", "After a stop by SIGUSR1, put the job back in the queue.")}},
           horovodrun_flags(),
           idle_horovodrun_flags()},
      .examples = R"(
    halay run --np 4 --max-restarts 3 -- halay train --model resnet18 --data DIR --out runs/first
    halay run -np 8 --min-np 4 --host-discovery-script ./hosts.sh -- halay train ...
    halay run --as-horovod -np 4 -H a:2,b:2 python train.py
)"};
}

}  // namespace halay::cli
