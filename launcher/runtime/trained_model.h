#pragma once

#include "halay/halay.h"
#include "launcher/settings/model_flags.h"

namespace halay {

/// The flags of a command that uses saved weights, with `own` among them.
std::vector<FlagGroup> trained_model_flags(const std::string& title, const std::vector<Flag>& own);

/// A job around the model of `--weights`, which only rank 0 reads. All of it is collective.
class TrainedModel {
 public:
  TrainedModel(const std::shared_ptr<Session>& session, const Flags& flags);

  Context& job() { return job_; }
  const models::Definition& definition() const { return definition_; }
  /// Nothing for a foreign file.
  const std::optional<Schema>& saved_schema() const { return notes_.schema; }

  /// Opens `--data` as the model's own data was read.
  DataSplits open(bool needs_labels);

  /// Builds the model and gives it the weights. Once only.
  Model& load(const Schema& schema);
  /// Ends the job.
  void close();

 private:
  models::Definition choose_definition() const;
  DataOptions own_data_options() const;
  DataOptions foreign_data_options(std::int64_t outputs) const;

  const Flags& flags_;
  Context job_;
  Path path_;
  TensorFile file_;
  WeightsNotes notes_;
  models::Definition definition_;
  std::unique_ptr<Split> split_;
  std::optional<Model> model_;
};

}  // namespace halay
