#include "core/graph/plan.h"

#include "core/device/bfloat16_rules.h"
#include "halay/models/catalog.h"
#include "tests/support/catch.h"

namespace halay::test {
namespace {

using Goal = PassSpec::Goal;

Plan plan_of(const std::string& name, Bfloat16Use use, Goal goal = Goal::kGradients) {
  const models::Definition& model = *models::find(name);
  const Graph graph = model.build(model.workload.sample, model.workload.classes);
  return make_plan(graph, ParameterLayout(graph),
                   {.rows = 4, .goal = goal, .write = ops::Write::kAdd, .bfloat16 = use});
}

template <class SomeOp>
std::vector<SomeOp> ops_in(const Plan& plan) {
  std::vector<SomeOp> found;
  for (const Plan::Step& step : plan.steps) {
    if (const auto* op = std::get_if<SomeOp>(std::get_if<ops::Op>(&step.action)))
      found.push_back(*op);
  }
  return found;
}

bool is_narrow(const ops::Operand& operand) { return operand.type == DataType::kBfloat16; }

TEST_CASE("a GPU's plan has bfloat16 only where its kernels take it") {
  const std::string name =
      GENERATE("mnist-cnn", "resnet18", "word-lstm", "gpt2", "smollm2-135m", "vit-base");
  const Goal goal = GENERATE(Goal::kGradients, Goal::kOutputs);
  CAPTURE(name, goal);
  Plan plan = plan_of(name, Bfloat16Use::kProductsAndStorage, goal);
  CHECK_FALSE(is_narrow(plan.output));
  int mistakes = 0;
  for (Plan::Step& step : plan.steps) {
    auto& op = std::get<ops::Op>(step.action);
    if (std::holds_alternative<ops::Cast>(op)) continue;
    const auto allowed = ops::may_be_bfloat16(op);
    const auto strided = ops::may_be_strided(op);
    for (const ops::Operand* factor : ops::bfloat16_factors(op))
      mistakes += is_narrow(*factor) ? 0 : 1;
    for (const ops::Operand* field : ops::fields_of(op)) {
      const Plan::Slot& place = plan.slots[field->slot];
      if (field->stride > 0 && std::count(strided.begin(), strided.end(), field) == 0) ++mistakes;
      if (!is_narrow(*field)) continue;
      if (std::count(allowed.begin(), allowed.end(), field) == 0 ||
          place.arena != Arena::kActivations ||
          place.offset_bytes + 2 * field->rows() * field->row_stride() > plan.activation_bytes)
        ++mistakes;
    }
  }
  CHECK(mistakes == 0);
}

TEST_CASE("a GPU stores a ResNet's activations as bfloat16, and copies each weight once") {
  const Plan plan = plan_of("resnet50", Bfloat16Use::kProductsAndStorage);
  // The casts are of 54 weights and the images.
  CHECK(ops_in<ops::Cast>(plan).size() == 55);
  for (const ops::BatchNorm& op : ops_in<ops::BatchNorm>(plan))
    CHECK((is_narrow(op.input) && is_narrow(op.output)));
  // Only the first block's input is not a ReLU's output, so only its sum is a pass of its own.
  REQUIRE(ops_in<ops::Add>(plan).size() == 1);
  CHECK(is_narrow(ops_in<ops::Add>(plan)[0].sum));
  for (const ops::ReluGradient& op : ops_in<ops::ReluGradient>(plan))
    CHECK(is_narrow(op.input_gradient));
}

TEST_CASE("a transformer's residual stream stays float32, and its logits are padded") {
  const Plan plan = plan_of("gpt2", Bfloat16Use::kProductsAndStorage);
  for (const ops::Add& op : ops_in<ops::Add>(plan)) CHECK_FALSE(is_narrow(op.sum));
  for (const ops::LayerNorm& op : ops_in<ops::LayerNorm>(plan)) CHECK(is_narrow(op.output));
  const auto attention = ops_in<ops::AttentionGradient>(plan);
  CHECK(attention.size() == 12);
  for (const ops::AttentionGradient& op : attention) {
    CHECK((is_narrow(op.inputs.query) && is_narrow(op.output) && is_narrow(op.output_gradient) &&
           is_narrow(op.query_gradient)));
  }
  const ops::SoftmaxCrossEntropy loss = ops_in<ops::SoftmaxCrossEntropy>(plan).at(0);
  CHECK(loss.logits.channels() == 50257);
  CHECK(loss.logits.stride == 50264);
  CHECK(loss.logits_gradient.stride == 50264);
}

TEST_CASE("a CPU's plan multiplies in bfloat16, and stores nothing in it") {
  const Plan plan = plan_of("gpt-mini", Bfloat16Use::kProducts);
  CHECK(ops_in<ops::Cast>(plan).empty());
  CHECK(plan.activation_bytes == plan_of("gpt-mini", Bfloat16Use::kNone).activation_bytes);
  for (const ops::MatrixProduct& op : ops_in<ops::MatrixProduct>(plan)) CHECK(op.bf16);
}

TEST_CASE("a step of an LSTM is one product and one cell kernel for both directions") {
  const Plan plan = plan_of("word-lstm", Bfloat16Use::kNone, Goal::kOutputs);
  // Each of 2 layers takes 20 steps. The last product is the dense layer's.
  CHECK(ops_in<ops::LstmCell>(plan).size() == std::size_t{2} * 20);
  CHECK(ops_in<ops::MatrixProduct>(plan).size() == 2 * 20 + 1);
}

TEST_CASE("activations and a ResNet's sums are fused with the op before them") {
  const Plan resnet = plan_of("resnet18", Bfloat16Use::kNone, Goal::kGradients);
  CHECK(ops_in<ops::Relu>(resnet).empty());
  const auto norms = ops_in<ops::BatchNorm>(resnet);
  CHECK(std::count_if(norms.begin(), norms.end(), [](auto& op) { return op.addend.present(); }) ==
        8);
  CHECK(ops_in<ops::Relu>(plan_of("mlp", Bfloat16Use::kNone)).empty());
  CHECK(ops_in<ops::Activation>(plan_of("gpt2", Bfloat16Use::kNone, Goal::kOutputs)).empty());
}

}  // namespace

}  // namespace halay::test
