#pragma once

#include <memory>

#include "halay/session.h"
#include "launcher/settings/flags.h"

namespace halay::cli {

struct Command {
  /// This is one word or two, such as "bench train".
  std::string name;
  std::string summary;
  /// What follows the name in the usage line.
  std::string usage;
  std::vector<FlagGroup> groups;
  std::string examples;
  /// If the command line has one flag of such a set, the config file's flags of it are dropped.
  Alternatives alternatives;
  /// Whether words that are no flags are allowed, as `Flags::operands`.
  bool takes_operands = false;
  /// Whether the words after "--" are another command, as `Flags::operands`.
  bool takes_command = false;
  /// A command that needs no job has this in place of `run`. It runs in one process, without MPI.
  void (*run_alone)(const Flags& flags) = nullptr;
  /// This runs on every rank.
  void (*run)(const std::shared_ptr<Session>& session, const Flags& flags) = nullptr;
};

Command train_command();
Command eval_command();
Command predict_command();
Command generate_command();
Command export_command();
Command tokenize_command();
Command search_command();
Command status_command();
Command report_command();
Command bench_allreduce_command();
Command bench_train_command();
Command doctor_command();

/// This command only gives the flags and the help of `run`. `supervise_from` runs it, outside any
/// job, and returns the exit status.
Command run_command();
int supervise_from(const std::vector<std::string>& arguments);

}  // namespace halay::cli
