#include "tests/fuzz/parsers.h"

#include <numeric>

#include "core/base/text.h"
#include "core/data/readers/idx.h"
#include "core/data/readers/image_codec.h"
#include "core/data/readers/npy.h"
#include "core/data/readers/readers.h"
#include "core/data/sample_values.h"
#include "core/data/split_reading.h"
#include "core/io/safetensors.h"
#include "halay/data/tokenizer.h"
#include "halay/models/model_file.h"
#include "tests/support/fixtures.h"

namespace halay::test {
namespace {

using namespace std::string_literals;

Path as_file(const std::string& bytes) {
  static const ScratchFolder folder;
  return folder.write("file", bytes);
}

void use(readers::RawData data, const DataOptions& options) {
  const readers::RawSplit& split = data.first();
  split.samples->digests({});
  fit_inputs(split, all_rows(split.samples->size()), options, {}, data.schema);
  find_classes(split.labels, {}, options, data.schema);
  std::vector<float> sample(element_count(data.schema.sample));
  read_split(split, data.schema)->read(split.samples->size() - 1, sample);
}

void table(const std::string& bytes) {
  const DataOptions options{.prepare = true};
  use(readers::read_table(bytes, "file", {options}), options);
}

void text(const std::string& bytes) {
  const DataOptions options{.window = 2, .min_count = 1};
  use(readers::read_words(bytes, "file", {options}), options);
}

void cifar(const std::string& bytes) {
  const DataOptions options;
  use(readers::read_cifar({{"test_batch.bin", std::string(3073, '\1')},
                           {"batches.meta.txt", bytes},
                           {"data_batch_1.bin", bytes}},
                          "folder", {options}),
      options);
}

void npy(const std::string& bytes) {
  const readers::ArrayPointer array = readers::parse_npy(bytes, "file");
  if (array->is_text()) {
    array->texts();
  } else {
    array->numbers<float>({0, array->rows()});
  }
}

void read_last_sample(const Path& path, DataOptions options) {
  options.validation_share = 0;
  const DatasetPointer data = open_data(path, options).train;
  data->read_tensors(data->size() - 1, SampleBuffer(data->tensors()).views());
  data->name_of(0);
}

/// The array stays on the disk, and is its own target.
void npy_folder(const std::string& bytes) {
  static const ScratchFolder folder;
  folder.write("x.npy", bytes);
  read_last_sample(folder.write("y.npy", bytes).parent_path(),
                   {.regression = bytes.size() % 2 == 1});
}

void shard(const std::string& bytes) {
  static const ScratchFolder folder;
  read_last_sample(folder.write("file.tar", bytes), {.classes = 2});
}

std::string tar_member(const std::string& name, const std::string& content) {
  std::string header(512, '\0');
  header.replace(0, name.size(), name);
  header.replace(124, 11, fmt::format("{:011o}", content.size()));
  header.replace(148, 9, "        0");
  header.replace(148, 7,
                 fmt::format("{:06o}", std::accumulate(header.begin(), header.end(), 0)) + '\0');
  return header + content + std::string(round_up(std::ssize(content), 512) - content.size(), '\0');
}

void exif(const std::string& bytes) {
  readers::Image image;
  image.allocate(2, 3, 3);
  readers::turned_upright(image, readers::exif_orientation(bytes));
}

void image(const std::string& bytes) {
  std::vector<std::uint8_t> pixels(60);
  readers::fit_image<std::uint8_t>(readers::decode_image<std::uint8_t>(bytes, 5, {}), {5, 4, 3},
                                   pixels);
  readers::inspect_image(bytes);
}

void tokenizer(const std::string& bytes) {
  const Tokenizer parsed = Tokenizer::from_json(bytes, "file");
  std::string text;
  for (int copy = 0; copy < 30; ++copy) text += "ab <s> 12 e\u0301\U0002EBF0\n";
  parsed.decode(parsed.encode(text));
  parsed.find_cut(text);
}

void tokens(const std::string& name, const std::string& bytes, std::int64_t vocabulary) {
  static const ScratchFolder folder;
  const DatasetPointer data =
      open_data(folder.write(name, bytes),
                {.input = InputKind::kTokens, .classes = vocabulary, .window = 0})
          .train;
  data->read_tensors(data->size() - 1, SampleBuffer(data->tensors()).views());
}

void model_file(const std::string& bytes) {
  models::parse_model_file(bytes, "file").build({8, 8, 3}, 4);
}

}  // namespace

const std::vector<Parser>& parsers() {
  static const std::string array =
      "\x93NUMPY\1\0\x3A\0{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3), }aabbccddeeff"s;
  static const std::string png =
      "\x89PNG\r\n\x1A\n\0\0\0\rIHDR\0\0\0\1\0\0\0\1\x08\0\0\0\0:~\x9BU\0\0\0\nIDATx\x9C"
      "c`\0\0\0\2\0\1H\xAF\xA4q\0\0\0\0IEND\xAE"
      "B`\x82"s;
  static const std::vector<Parser> all{
      {"csv", table,
       "Title\r\n\r\na;\"b \"\"c\"\"\";Label\r\n1,5;2;caf\xC3\xA9\r\n-3e2;1.000,25;\"x;y\"\r\n"},
      {"text", text,
       "\xEF\xBB\xBFIt\xE2\x80\x99s a cafe\xCC\x81. It's a \xEF\xAC\x81ne caf\xC3\xA9!"},
      {"cifar", cifar, std::string(3073, '\2')},
      {"npy", npy, array},
      {"npy-folder", npy_folder, array},
      {"shard", shard,
       tar_member("a.png", png) + tar_member("a.cls", "1") + std::string(1024, '\0')},
      {"idx", [](const std::string& bytes) { read_idx(as_file(bytes)); },
       "\0\0\x08\2\0\0\0\2\0\0\0\3ghijkl"s},
      {"exif", exif, "Exif\0\0MM\0*\0\0\0\x08\0\1\1\x12\0\3\0\0\0\1\0\6\0\0"s},
      {"image", image, png},
      {"safetensors", [](const std::string& bytes) { read_safetensors(as_file(bytes)); },
       "\x38\0\0\0\0\0\0\0{\"a\":{\"dtype\":\"F16\",\"shape\":[2,1],\"data_offsets\":[0,4]}}abcd"s},
      {"schema", [](const std::string& bytes) { Schema::from_json(bytes, "file"); },
       R"({"sample":[2],"classes":2,"class_names":["a","b"],"columns":["x","y"]})"},
      {"tokenizer", tokenizer, R"({"normalizer":{"type":"NFC"},"pre_tokenizer":{"type":"Sequence",
"pretokenizers":[{"type":"Split","pattern":{"Regex":"\\p{L}+|[^\\s]{1,3}"},"behavior":"Isolated"},
{"type":"ByteLevel"}]},"added_tokens":[{"content":"<s>","lstrip":true,"rstrip":true}],
"model":{"vocab":{"a":0,"b":1,"ab":2},"merges":["a b"],"unk_token":"a"}})"},
      {"jsonl", [](const std::string& bytes) { tokens("file.jsonl", bytes, 0); },
       "{\"text\":\"caf\\u00e9\"}\r\n\n{\"prompt\":\"a\",\"completion\":\"b\"}\n{\"text\":\"c\"}"},
      {"tokens", [](const std::string& bytes) { tokens("file.bin", bytes, 300); },
       "\x88\xD8\x34\1\1\0\0\0\x14"s + std::string(1015, '\0') + std::string(40, '\1')},
      {"model", model_file, R"(recipe = {lr = 0.1, augment = ["crop"]}
layer = [{type = "convolution", name = "a", channels = 3, padding = "same"},
  {type = "add", from = ["a", "input"]}, {type = "max-pool", size = 2}, {type = "flatten"},
  {type = "dense", outputs = "classes"}])"}};
  return all;
}

}  // namespace halay::test
