#pragma once

#include <memory>

#include "core/data/hold_out.h"
#include "core/data/workers.h"
#include "halay/data/open.h"

namespace halay::readers {

/// Samples as their files hold them, before anything is decided about how to read them.
class Source {
 public:
  virtual ~Source() = default;

  virtual std::int64_t size() const = 0;
  /// Differs between ranks that must not go on together.
  virtual std::string fingerprint() const = 0;
  /// A hash of each sample, equal for copies. Collective.
  virtual std::vector<std::uint64_t> digests(const Workers& workers) const = 0;

  /// Decides from `rows` alone how samples are read, and sets the schema's shape. Collective.
  virtual void fit(const Rows& rows, const DataOptions& options, const Workers& workers,
                   Schema& schema) const = 0;

  /// All samples. Their own labels mean nothing.
  virtual DatasetPointer read_as(const Schema& schema) const = 0;
  /// For the log: what reading them so leaves out or fills in.
  virtual std::vector<std::string> remarks(const Schema& /*schema*/) const { return {}; }
};

using SourcePointer = std::shared_ptr<const Source>;

}  // namespace halay::readers
