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

/// Attributes for a primitive that takes its scratch memory from the workspace.
dnnl::primitive_attr attributes(ops::Write write = ops::Write::kReplace);

/// A tensor of a primitive: an operand, or a region of the workspace.
struct Placed {
  Layout layout;
  std::variant<ops::Operand, Scratch<std::byte>> place;
};

/// A kernel made of oneDNN primitives that run in order. Everything but addresses is set up once.
class PrimitiveChain {
 public:
  explicit PrimitiveChain(Workspace& workspace) : claim_(workspace), stream_(engine()) {}

  /// A tensor that lives only while this kernel runs.
  Placed scratch(const Layout& layout) { return {layout, claim_.take(layout.get_size())}; }

  /// `arguments` are keyed by DNNL_ARG_*. Operands that are left out are skipped.
  void add(const dnnl::primitive_desc_base& description,
           std::vector<std::pair<int, Placed>> arguments);

  /// Copies between layouts.
  void add_reorder(const Placed& from, const Placed& to, ops::Write write = ops::Write::kReplace);

  /// `tensor` if it already has `layout`; otherwise a scratch copy that does.
  Placed in_layout(const Placed& tensor, const Layout& layout);

  void operator()(const Frame& frame);

 private:
  struct Link {
    dnnl::primitive primitive;
    std::vector<std::pair<int, Placed>> arguments;
    std::unordered_map<int, dnnl::memory> memories;
  };

  WorkspaceClaim claim_;
  dnnl::stream stream_;
  std::vector<Link> links_;
};

}  // namespace halay::cpu
