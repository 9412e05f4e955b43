#pragma once

#include <memory>

#include "halay/session.h"
#include "launcher/settings/flags.h"

namespace halay::cli {

struct Command {
  /// One word or two: "bench train".
  std::string name;
  std::string summary;
  /// What follows the name in the usage line.
  std::string usage;
  std::vector<FlagGroup> groups;
  std::string examples;
  /// Flags that set one thing in different ways. If the command line has one of a set, the config
  /// file's are all dropped.
  std::vector<std::vector<std::string>> rivals;
  /// Whether words that are no flags are allowed, as `Flags::operands`.
  bool takes_operands = false;
  /// For a command that needs no job: runs in place of `run`, in one process and without MPI.
  void (*run_alone)(const Flags& flags) = nullptr;
  /// Runs on every rank.
  void (*run)(const std::shared_ptr<Session>& session, const Flags& flags) = nullptr;
};

Command train_command();
Command eval_command();
Command predict_command();
Command generate_command();
Command search_command();
Command report_command();
Command bench_allreduce_command();
Command bench_train_command();
Command doctor_command();

/// Only for its help: `supervise_from` runs it, outside any job, and returns the exit status.
Command run_command();
int supervise_from(const std::vector<std::string>& arguments);

}  // namespace halay::cli
