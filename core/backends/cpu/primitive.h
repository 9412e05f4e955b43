#pragma once

#include <unordered_map>
#include <variant>
#include <vector>

#include "core/backends/cpu/onednn.h"
#include "core/device/workspace.h"

namespace halay::cpu {

using Layout = dnnl::memory::desc;
using Tag = dnnl::memory::format_tag;

const dnnl::engine& engine();

Layout float_layout(const Shape& extents, Tag tag);

/// Returns the layout of a factor of a product, which with `bf16` is of that type.
Layout factor_layout(const Shape& extents, Tag tag, bool bf16);

/// Returns the attributes for a primitive that takes its scratch memory from the workspace.
dnnl::primitive_attr attributes(ops::Write write = ops::Write::kReplace);

/// An argument of a primitive: a layout, and the operand or workspace region that holds the data.
struct PrimitiveArgument {
  Layout layout;
  std::variant<ops::Operand, Scratch<std::byte>> place;
};

/// A kernel that runs oneDNN primitives in order. They are set up once, and each run only updates
/// the addresses.
class PrimitiveChain {
 public:
  explicit PrimitiveChain(Workspace& workspace) : claim_(workspace), stream_(engine()) {}

  /// Reserves a tensor whose content is valid only while this kernel runs.
  PrimitiveArgument scratch(const Layout& layout) {
    return {layout, claim_.take(layout.get_size())};
  }

  /// Appends a primitive. `arguments` are keyed by DNNL_ARG_*, and absent operands are skipped.
  void add(const dnnl::primitive_desc_base& description,
           std::vector<std::pair<int, PrimitiveArgument>> arguments);

  /// Appends a copy from one layout to another.
  void add_reorder(const PrimitiveArgument& from, const PrimitiveArgument& to,
                   ops::Write write = ops::Write::kReplace);

  /// Returns `tensor` if it already has `layout`. Otherwise appends a reorder into scratch memory,
  /// and returns that copy.
  PrimitiveArgument in_layout(const PrimitiveArgument& tensor, const Layout& layout);

  void operator()(const Frame& frame);

 private:
  struct Step {
    dnnl::primitive primitive;
    std::vector<std::pair<int, PrimitiveArgument>> arguments;
    std::unordered_map<int, dnnl::memory> memories;
  };

  WorkspaceClaim claim_;
  dnnl::stream stream_;
  std::vector<Step> steps_;
};

/// Returns the kernel that `plan` makes from oneDNN's primitives. Their sums depend on the thread
/// count, so they get only one thread where that is not allowed.
Kernel plan_primitives(const std::function<Kernel()>& plan);

}  // namespace halay::cpu
