#pragma once

#include "core/data/readers/readers.h"

// Opening data for training and opening it for trained weights share these steps.
namespace halay {

/// Reads the files, and refuses ranks whose files differ. Collective.
readers::RawData read_together(const Path& path, const readers::Request& request,
                               const Workers& workers);

/// Returns the fraction of the training data that becomes the validation split, given which other
/// splits the data has. Throws InputError if that would change a run that is resumed.
double share_to_hold_out(const DataOptions& options, std::int64_t format, bool has_validation,
                         bool has_test);

/// Throws InputError if --crop-fraction is given for samples that are not image files.
void require_files_to_crop(const readers::RawSplit& split, const DataOptions& options);

/// Decides from `rows` of `split` how inputs are read. Collective.
void fit_inputs(const readers::RawSplit& split, const Rows& rows, const DataOptions& options,
                const Workers& workers, Schema& schema);

/// Standardises a regression's target by `rows`, if the table's inputs are.
void fit_target(const Labels& labels, const Rows& rows, const DataOptions& options, Schema& schema);

/// Returns all samples of `split`, with their labels if it has any.
DatasetPointer read_split(const readers::RawSplit& split, const Schema& schema);

/// Returns the samples without labels, each read regardless of the others.
DatasetPointer read_each(const readers::RawSplit& split, const Schema& schema);

void log_remarks(const readers::RawSplit& split, const Schema& schema);

}  // namespace halay
