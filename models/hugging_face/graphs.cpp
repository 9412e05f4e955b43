#include <cmath>

#include "core/base/text.h"
#include "halay/graph/layers.h"
#include "models/hugging_face/architecture.h"

namespace halay::models::hugging_face {
namespace {

using Value = Graph::Value;

/// An embedding whose lookups give one row no gradient, as with PyTorch's `padding_idx`.
class PaddedEmbedding final : public Layer {
 public:
  PaddedEmbedding(LayerPointer embedding, std::int64_t padding_id)
      : embedding_(std::move(embedding)), padding_id_(padding_id) {}

  LayerSpec describe(const std::vector<Shape>& inputs) const override {
    return embedding_->describe(inputs);
  }

  ops::Operand forward(const LayerCall& call, OpSink& sink) const override {
    return embedding_->forward(call, sink);
  }

  /// The row keeps what a tied output layer or an earlier pass has given it.
  ops::Operands backward(const LayerCall& call, OpSink& sink) const override {
    const ops::Operand row =
        sink.slice(call.parameter_gradients[0], {padding_id_, padding_id_ + 1});
    const ops::Operand kept = sink.temporary(row.shape);
    const auto copy = [&](const ops::Operand& input, const ops::Operand& output) {
      sink.emit(
          ops::CopyRows{.input = input, .output = output, .samples = 1, .width = row.elements()});
    };
    if (call.write == ops::Write::kAdd) {
      copy(row, kept);
    } else {
      sink.emit(ops::Fill{.output = kept});
    }
    ops::Operands gradients = embedding_->backward(call, sink);
    copy(kept, row);
    return gradients;
  }

 private:
  LayerPointer embedding_;
  std::int64_t padding_id_;
};

/// Each type is a stack of blocks. A block normalises its input, and adds its result to that input.
class Builder {
 public:
  Builder(const Architecture& model, Graph graph) : model_(model), graph_(std::move(graph)) {}

  Graph gpt2(std::int64_t vocabulary) && {
    add_embedding("transformer.wte", vocabulary);
    graph_.add("transformer.wpe",
               layers::learned_positions(model_.context, model_.initial_deviation));
    drop("transformer.drop", model_.embedding_dropout);
    for (std::int64_t layer = 0; layer < model_.layers; ++layer) {
      const std::string block = fmt::format("transformer.h.{}.", layer);
      Value input = start_block(block + "ln_1");
      dense(block + "attn.c_attn", 3 * model_.width, true, last());
      attend(block + "attn", layer, {last()});
      finish_block(block + "attn.c_proj", true, input);

      input = start_block(block + "ln_2");
      dense(block + "mlp.c_fc", model_.inner_width, true, last());
      graph_.add(block + "mlp.act", layers::activation(model_.activation));
      finish_block(block + "mlp.c_proj", true, input);
    }
    return finish_language_model("transformer.ln_f", "transformer.wte", vocabulary);
  }

  Graph llama(std::int64_t vocabulary) && {
    add_embedding("model.embed_tokens", vocabulary);
    const LayerPointer rotary = layers::rotary_positions(model_.rotary);
    for (std::int64_t layer = 0; layer < model_.layers; ++layer) {
      const std::string block = fmt::format("model.layers.{}.", layer);
      Value input = start_block(block + "input_layernorm");
      Value normed = last();
      project(block + "self_attn.q_proj", model_.heads, normed);
      const Value query = graph_.add(block + "self_attn.q_rotary", rotary);
      project(block + "self_attn.k_proj", model_.key_heads, normed);
      const Value key = graph_.add(block + "self_attn.k_rotary", rotary);
      const Value value = project(block + "self_attn.v_proj", model_.key_heads, normed);
      attend(block + "self_attn", layer, {query, key, value});
      finish_block(block + "self_attn.o_proj", model_.attention_output_bias, input);

      input = start_block(block + "post_attention_layernorm");
      normed = last();
      const bool bias = model_.inner_bias;
      const Value gate = dense(block + "mlp.gate_proj", model_.inner_width, bias, normed);
      const Value up = dense(block + "mlp.up_proj", model_.inner_width, bias, normed);
      graph_.add(block + "mlp.act_fn", layers::activation(model_.activation), {gate, up});
      finish_block(block + "mlp.down_proj", bias, input);
    }
    return finish_language_model("model.norm", "model.embed_tokens", vocabulary);
  }

  Graph vit(std::int64_t classes) && {
    graph_.add("vit.embeddings", layers::patch_embedding(
                                     {model_.patch_size, model_.width, model_.initial_deviation}));
    drop("vit.embeddings.dropout", model_.embedding_dropout);
    for (std::int64_t layer = 0; layer < model_.layers; ++layer) {
      const std::string block = fmt::format("vit.encoder.layer.{}.", layer);
      Value input = start_block(block + "layernorm_before");
      const Value normed = last();
      std::vector<Value> parts;
      for (const char* part : {"query", "key", "value"})
        parts.push_back(project(block + "attention.attention." + part, model_.heads, normed));
      attend(block + "attention.attention", layer, std::move(parts));
      finish_block(block + "attention.output.dense", true, input);

      input = start_block(block + "layernorm_after");
      dense(block + "intermediate.dense", model_.inner_width, true, last());
      graph_.add(block + "intermediate.act", layers::activation(model_.activation));
      finish_block(block + "output.dense", true, input);
    }
    // The norm treats each step alone, so only the class token needs it.
    graph_.add("vit.class_token", layers::first_step());
    normalise("vit.layernorm");
    add_head("classifier", classes, true);
    return std::move(graph_);
  }

 private:
  Value last() const { return {graph_.nodes().size() - 1}; }

  void add_embedding(const std::string& name, std::int64_t vocabulary) {
    LayerPointer table = layers::embedding(vocabulary, model_.width, model_.initial_deviation);
    if (model_.padding_id >= 0 && model_.padding_id < vocabulary)
      table = std::make_shared<PaddedEmbedding>(table, model_.padding_id);
    graph_.add(name, table);
  }

  void drop(const std::string& name, double rate) {
    if (rate > 0) graph_.add(name, layers::dropout(rate));
  }

  void normalise(const std::string& name) {
    const bool centres = model_.type == "gpt2" || model_.reads_images();
    graph_.add(name, centres ? layers::layer_norm(model_.norm_epsilon)
                             : layers::rms_norm(model_.norm_epsilon));
  }

  Value dense(const std::string& name, std::int64_t outputs, bool bias, Value input,
              double initial_scale = 1) {
    const layers::DenseOptions options{outputs, bias, model_.type == "gpt2",
                                       model_.initial_deviation * initial_scale};
    return graph_.add(name, layers::dense(options), {input});
  }

  Value project(const std::string& name, std::int64_t heads, Value input) {
    return dense(name, heads * model_.head_size, model_.query_bias, input);
  }

  void attend(const std::string& name, std::int64_t layer, std::vector<Value> inputs) {
    double scale =
        model_.scales_by_head_size ? 1 / std::sqrt(static_cast<double>(model_.head_size)) : 1;
    if (model_.scales_by_layer) scale /= static_cast<double>(layer + 1);
    graph_.add(name,
               layers::attention({model_.heads, model_.key_heads, !model_.reads_images(),
                                  model_.attention_dropout, scale}),
               std::move(inputs));
  }

  /// Returns the block's input.
  Value start_block(const std::string& norm) {
    const Value input = last();
    normalise(norm);
    return input;
  }

  /// As in GPT-2, the projection starts small, so that the sum's variance does not grow with depth.
  void finish_block(const std::string& projection, bool bias, Value input) {
    dense(projection, model_.width, bias, last(),
          1 / std::sqrt(2 * static_cast<double>(model_.layers)));
    drop(projection + ".dropout", model_.residual_dropout);
    graph_.add(projection + ".add", layers::add(), {last(), input});
  }

  void add_head(const std::string& name, std::int64_t outputs, bool bias) {
    const layers::DenseOptions options{
        .outputs = outputs, .bias = bias, .initial_deviation = model_.initial_deviation};
    graph_.add(name, layers::dense(options));
  }

  Graph finish_language_model(const std::string& norm, const std::string& embedding,
                              std::int64_t vocabulary) {
    normalise(norm);
    add_head("lm_head", vocabulary, false);
    if (model_.ties_embedding) graph_.tie("lm_head.weight", embedding + ".weight");
    return std::move(graph_);
  }

  const Architecture& model_;
  Graph graph_;
};

}  // namespace

Graph build_graph(const Architecture& model, const std::string& name, const Shape& sample,
                  std::int64_t classes) {
  if (model.reads_images()) return Builder(model, Graph(name, sample)).vit(classes);
  if (sample.size() != 1 || sample[0] > model.context) {
    throw InputError(fmt::format("{} takes a window of at most {} tokens, not {}", name,
                                 model.context, shape_text(sample)));
  }
  Builder builder(model, Graph(name, TensorSpec{TensorSpec::kInput, sample, DataType::kInt32},
                               losses::next_word()));
  return model.type == "gpt2" ? std::move(builder).gpt2(classes)
                              : std::move(builder).llama(classes);
}

}  // namespace halay::models::hugging_face
