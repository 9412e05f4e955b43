#include "launcher/cli/command_line.h"

// The regular expressions are slow to build, and overflow the stack on a long argument.
#define CXXOPTS_NO_REGEX
#include <cxxopts.hpp>

#include <algorithm>

#include "core/base/text.h"
#include "halay/base/errors.h"
#include "launcher/settings/settings.h"

namespace halay::cli {
namespace {

bool asks_for_help(const std::string& argument) { return argument == "--help" || argument == "-h"; }

std::string overview(const std::vector<Command>& commands) {
  std::string text =
      "halay trains neural networks across MPI ranks.\n\n"
      "Usage:\n  [mpirun -np N] halay COMMAND [FLAGS]\n\nCommands:\n";
  for (const Command& command : commands) {
    text += fmt::format("  {:<17}{}\n", command.name, command.summary);
  }
  return text + R"(
`halay COMMAND --help` lists a command's flags, and `halay --version` gives the version.
`halay help settings` tells what a resume, a recipe and a search may do with each flag of train.

Example:
  mpirun -np 2 halay train --model mnist-cnn --data /usr/share/datasets/fashion-mnist \
      --out runs/first --epochs 2

Exit status: 0 done, 1 failure while running, 2 bad usage or bad input, 75 stopped by a signal.
)";
}

cxxopts::Options options_of(const Command& command,
                            const std::shared_ptr<cxxopts::Value>& switch_value) {
  cxxopts::Options options("halay " + command.name, command.summary + '\n');
  options.custom_help(command.usage).set_width(100).allow_unrecognised_options();
  for (const FlagGroup& group : command.groups) {
    for (const Flag& flag : group.flags) {
      const bool is_switch = flag.kind == Flag::Kind::kSwitch;
      const std::shared_ptr<cxxopts::Value> value =
          is_switch ? switch_value : cxxopts::value<std::string>();
      options.add_options(group.title)(flag.name, flag.help, value, flag.placeholder);
    }
  }
  return options;
}

std::string help_for(const Command& command) {
  std::vector<std::string> titles;
  titles.reserve(command.groups.size());
  for (const FlagGroup& group : command.groups) titles.push_back(group.title);
  return fmt::format("{}\nExamples:{}", options_of(command, cxxopts::value<bool>()).help(titles),
                     command.examples);
}

FlagValue parse_value(const Flag& flag, const std::string& text) {
  try {
    if (text.starts_with("--") && !flag.any_text) throw InputError("needs a value");
    return flag.parse(text);
  } catch (const InputError& error) {
    throw InputError(fmt::format("--{} {}", flag.name, error.what()));
  }
}

[[noreturn]] void reject_argument(const Command& command, const std::string& argument) {
  if (!argument.starts_with('-')) {
    throw InputError(
        fmt::format("unexpected argument '{}'; see `halay {} --help`", argument, command.name));
  }
  const std::string given = argument.substr(0, argument.find('='));
  const std::string name = given.substr(std::min(given.find_first_not_of('-'), given.size()));
  throw InputError(fmt::format("{} has no flag {}{}", command.name, given,
                               suggest_flag(command.groups, name, "--")));
}

cxxopts::ParseResult split_arguments(const Command& command,
                                     const std::vector<std::string>& arguments) {
  std::vector<const char*> argv{"halay"};
  for (const std::string& argument : arguments) argv.push_back(argument.c_str());
  // Values stay text here, so that our own errors can name the flag.
  const auto text_switch = cxxopts::value<std::string>()->implicit_value("true");
  try {
    return options_of(command, text_switch).parse(static_cast<int>(argv.size()), argv.data());
  } catch (const cxxopts::exceptions::missing_argument&) {
    throw InputError(arguments.back() + " needs a value");
  }
}

Flags parse_flags(const Command& command, const std::vector<std::string>& arguments) {
  const cxxopts::ParseResult parsed = split_arguments(command, arguments);
  Flags flags;
  for (const cxxopts::KeyValue& given : parsed.arguments()) {
    const Flag& flag = *find_flag(command.groups, given.key());
    FlagValue value = parse_value(flag, given.value());
    if (flag.separator != 0 && flags.has(flag.name))
      value = flags.required_text(flag.name) + flag.separator + given.value();
    flags.values[flag.name] = std::move(value);
  }
  for (const std::string& stray : parsed.unmatched()) {
    if (command.takes_operands && !stray.starts_with('-')) {
      flags.operands.push_back(stray);
      continue;
    }
    // cxxopts splits "-epochs" into letters; the message shows what was typed.
    const auto typed = std::find_if(arguments.begin(), arguments.end(), [&](const auto& argument) {
      return argument == stray || (stray.size() == 2 && argument.starts_with(stray));
    });
    reject_argument(command, typed == arguments.end() ? stray : *typed);
  }
  return flags;
}

/// Removes the command's name from the front of `arguments`.
const Command& take_command(const std::vector<Command>& commands,
                            std::vector<std::string>& arguments) {
  const std::string two_words = arguments[0] + ' ' + (arguments.size() > 1 ? arguments[1] : "");
  std::vector<std::string> names;
  for (const Command& command : commands) {
    names.push_back(command.name);
    if (command.name != arguments[0] && command.name != two_words) continue;
    arguments.erase(arguments.begin(), arguments.begin() + (command.name == arguments[0] ? 1 : 2));
    return command;
  }
  throw InputError(
      fmt::format("unknown command '{}'; choose {}", arguments[0], alternatives(names)));
}

}  // namespace

Invocation parse_command_line(const std::vector<Command>& commands,
                              std::vector<std::string> arguments) {
  if (arguments.empty()) throw InputError("no command given; see `halay --help`");
  if (arguments[0] == "--version") return {.text = "halay " HALAY_VERSION "\n"};
  if (arguments == std::vector<std::string>{"help", "settings"}) return {.text = settings_tables()};
  if (arguments[0] == "help") {
    arguments.erase(arguments.begin());
    arguments.emplace_back("--help");
  }
  if (arguments[0] == "bench" && arguments.size() == 2 && asks_for_help(arguments[1])) {
    arguments.erase(arguments.begin());
  }
  if (asks_for_help(arguments[0])) return {.text = overview(commands)};

  const Command& command = take_command(commands, arguments);
  const auto end = command.takes_command ? std::ranges::find(arguments, "--") : arguments.end();
  if (std::any_of(arguments.begin(), end, asks_for_help)) return {.text = help_for(command)};
  Flags flags = parse_flags(command, {arguments.begin(), end});
  if (end != arguments.end()) {
    flags.operands.assign(end + 1, arguments.end());
    if (flags.operands.empty()) throw InputError("-- needs a command after it");
  }
  return {.command = &command, .flags = std::move(flags)};
}

}  // namespace halay::cli
