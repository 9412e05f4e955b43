#include "core/data/split_names.h"

#include <algorithm>

#include "core/base/text.h"
#include "core/io/unicode.h"

namespace halay {

Role role_of_word(const std::string& word) {
  if (word == "train" || word == "training") return Role::kTrain;
  for (const char* name : {"val", "valid", "validation", "dev", "eval"}) {
    if (word == name) return Role::kValidation;
  }
  return word == "test" || word == "testing" ? Role::kTest : Role::kUnnamed;
}

Role role_in(const Path& relative) {
  std::string name = lower_case(relative.string());
  std::replace_if(
      name.begin(), name.end(), [](char letter) { return letter < 'a' || letter > 'z'; }, ' ');
  for (const std::string& word : split_list(name, ' ')) {
    if (const Role role = role_of_word(word); role != Role::kUnnamed) return role;
  }
  return Role::kUnnamed;
}

}  // namespace halay
