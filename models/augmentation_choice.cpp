#include "models/augmentation_choice.h"

#include "core/base/text.h"
#include "halay/base/errors.h"

namespace halay::models {

AugmentationChoice AugmentationChoice::parse(const std::string& list) {
  AugmentationChoice choice;
  for (const std::string& name : split_list(list)) {
    if (name == "crop") {
      choice.crop = true;
    } else if (name == "resized-crop") {
      choice.resized_crop = true;
    } else if (name == "flip") {
      choice.flip = true;
    } else if (name == "normalize") {
      choice.normalize = true;
    } else if (name != "none") {
      throw InputError(fmt::format(
          "takes none, or a list of crop, resized-crop, flip and normalize, not '{}'", name));
    }
  }
  return choice;
}

}  // namespace halay::models
