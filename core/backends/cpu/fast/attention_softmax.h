#pragma once

#include <cstdint>

namespace halay::cpu {

/// The attention scores of some neighbouring queries of one head. There is a row for each key and a
/// column for each query, so a vector holds several queries and a softmax needs no sum across
/// lanes.
struct ScoreBlock {
  float* scores = nullptr;
  std::int64_t keys = 0;
  /// The count of queries, rounded up to whole vectors.
  std::int64_t columns = 0;
  /// Column 0 sees the keys up to this one, and each further column sees one more.
  std::int64_t diagonal = 0;
  /// This is null, or has a 0 for each key that no query sees.
  const float* mask = nullptr;

  float dropout_rate = 0;
  std::uint64_t dropout_key = 0;
  /// In the dropout mask, column c of row k is element `first_element` + c x `per_query` + k.
  std::int64_t first_element = 0;
  std::int64_t per_query = 0;
};

/// Replaces the scores with the terms of each column's softmax, after dropout. They become
/// probabilities when they are multiplied by the column's entry in `factors`.
void softmax_terms(const ScoreBlock& block, float* log_sum_exp, float* factors);

/// Replaces the scores with the probabilities after dropout. `gradients` arrives with the gradients
/// of these, and leaves with those of the scores. `dots` has each query's output times that
/// output's gradient.
void softmax_gradients(const ScoreBlock& block, const float* log_sum_exp, const float* dots,
                       float* gradients);

}  // namespace halay::cpu
