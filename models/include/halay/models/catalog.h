#pragma once

#include <string_view>
#include <vector>

#include "halay/models/definition.h"

namespace halay::models {

const std::vector<Definition>& catalog();

/// Returns null if there is no such model.
const Definition* find(std::string_view name);

/// Two 5x5 convolutions with pooling, then a dense layer of 1024 with dropout.
Graph mnist_cnn(const Shape& sample = {28, 28, 1}, std::int64_t classes = 10);

/// Two pairs of 3x3 convolutions with pooling and dropout, then a dense layer of 512.
Graph cifar_cnn(const Shape& sample = {32, 32, 3}, std::int64_t classes = 10);

/// Eight 3x3 convolutions in three stages, then a dense layer of 1024.
Graph cifar_vgg(const Shape& sample = {32, 32, 3}, std::int64_t classes = 10);

/// Two bidirectional LSTMs that predict the word after a window of ids. `classes` counts the
/// padding id too.
Graph word_lstm(const Shape& sample, std::int64_t classes);

/// Two dense layers of 128, for tables. With 0 classes it predicts a number.
Graph mlp(const Shape& sample, std::int64_t classes);

// These two have torchvision's layers and tensor names.
Graph resnet18(const Shape& sample = {224, 224, 3}, std::int64_t classes = 1000);
Graph resnet50(const Shape& sample = {224, 224, 3}, std::int64_t classes = 1000);
/// A ResNet for small images, with a 3x3 stem and three stages of 16, 32 and 64 channels.
Graph resnet20(const Shape& sample = {32, 32, 3}, std::int64_t classes = 10);

}  // namespace halay::models
