#pragma once

#include <memory>

#include "core/base/shared_values.h"
#include "core/data/hold_out.h"
#include "core/data/workers.h"
#include "halay/data/open.h"

namespace halay::readers {

using Digests = SharedValues<std::uint64_t>;

/// The samples of one split as their files store them, before any scaling or encoding is chosen.
class Source {
 public:
  virtual ~Source() = default;

  virtual std::int64_t size() const = 0;
  /// Identifies the data. Ranks whose fingerprints differ must not continue together.
  virtual std::string fingerprint() const = 0;
  /// Returns a hash of each sample. Duplicate samples have equal hashes. Collective.
  virtual Digests digests(const Workers& workers) const = 0;

  /// Fits the preprocessing to `rows` alone, and stores it in `schema` with the sample shape.
  /// Collective.
  virtual void fit(const Rows& rows, const DataOptions& options, const Workers& workers,
                   Schema& schema) const = 0;

  /// Whether the samples are decoded from image files, which can be scaled and cropped.
  virtual bool has_image_files() const { return false; }

  /// Returns all samples, preprocessed as `schema` says. The result's own labels are meaningless.
  virtual DatasetPointer read_as(const Schema& schema) const = 0;
  /// Does the same for samples that need not belong together, so that none affects another.
  virtual DatasetPointer read_each_as(const Schema& schema) const { return read_as(schema); }
  /// Returns lines for the log, about what reading with `schema` leaves out or fills in.
  virtual std::vector<std::string> remarks(const Schema& /*schema*/) const { return {}; }
};

using SourcePointer = std::shared_ptr<const Source>;

}  // namespace halay::readers
