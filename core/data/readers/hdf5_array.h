#pragma once

#include "core/data/readers/array.h"
#include "core/io/hdf5_file.h"

namespace halay::readers {

/// Returns the dataset `name` of `file` as an Array.
ArrayPointer hdf5_array(hdf5::Dataset dataset, const Path& file, const std::string& name);

}  // namespace halay::readers
