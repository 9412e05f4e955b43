#include "core/base/text.h"
#include "halay/graph/layers.h"
#include "halay/models/catalog.h"

namespace halay::models {
namespace {

enum class Block : std::uint8_t { kBasic, kBottleneck };

struct Filter {
  std::int64_t channels = 0;
  std::int64_t size = 1;
  std::int64_t stride = 1;
};

class Resnet {
 public:
  Resnet(std::string name, const Shape& sample, const Filter& stem)
      : graph_(std::move(name), sample) {
    convolve("conv1", "bn1", stem, Graph::input());
    last_ = graph_.add("relu", layers::relu());
    if (stem.stride > 1)
      last_ = graph_.add("maxpool", layers::max_pool({.size = 3, .stride = 2, .padding = 1}));
  }

  /// Each stage after the first halves the image and doubles the width.
  Graph finish(Block block, std::int64_t width, const std::vector<int>& depths,
               std::int64_t classes) {
    for (std::size_t stage = 0; stage < depths.size(); ++stage) {
      for (int index = 0; index < depths[stage]; ++index) {
        const Filter middle{width << stage, 3, stage > 0 && index == 0 ? 2 : 1};
        add_block(fmt::format("layer{}.{}.", stage + 1, index), filters_of(block, middle),
                  middle.stride);
      }
    }
    graph_.add("avgpool", layers::global_average_pool());
    graph_.add("fc", layers::dense(classes));
    return std::move(graph_);
  }

 private:
  static std::vector<Filter> filters_of(Block block, const Filter& middle) {
    if (block == Block::kBasic) return {middle, {middle.channels, 3}};
    return {{middle.channels}, middle, {4 * middle.channels}};
  }

  Graph::Value convolve(const std::string& name, const std::string& norm_name, const Filter& filter,
                        Graph::Value input) {
    graph_.add(
        name,
        layers::convolution({filter.channels, filter.size, filter.stride, filter.size / 2, false}),
        {input});
    return graph_.add(norm_name, layers::batch_norm());
  }

  void add_block(const std::string& prefix, const std::vector<Filter>& filters,
                 std::int64_t stride) {
    Graph::Value branch = last_;
    for (std::size_t number = 1; number <= filters.size(); ++number) {
      const auto name = [&](std::string_view kind) {
        return fmt::format("{}{}{}", prefix, kind, number);
      };
      branch = convolve(name("conv"), name("bn"), filters[number - 1], branch);
      if (number < filters.size()) branch = graph_.add(name("relu"), layers::relu());
    }
    const std::int64_t channels = filters.back().channels;
    if (stride > 1 || graph_.nodes()[last_.node].spec.output.back() != channels) {
      last_ =
          convolve(prefix + "downsample.0", prefix + "downsample.1", {channels, 1, stride}, last_);
    }
    graph_.add(prefix + "add", layers::add(), {branch, last_});
    last_ = graph_.add(prefix + "relu", layers::relu());
  }

  Graph graph_;
  Graph::Value last_;
};

}  // namespace

Graph resnet18(const Shape& sample, std::int64_t classes) {
  return Resnet("resnet18", sample, {64, 7, 2}).finish(Block::kBasic, 64, {2, 2, 2, 2}, classes);
}

Graph resnet50(const Shape& sample, std::int64_t classes) {
  return Resnet("resnet50", sample, {64, 7, 2})
      .finish(Block::kBottleneck, 64, {3, 4, 6, 3}, classes);
}

Graph resnet20(const Shape& sample, std::int64_t classes) {
  return Resnet("resnet20", sample, {16, 3}).finish(Block::kBasic, 16, {3, 3, 3}, classes);
}

}  // namespace halay::models
