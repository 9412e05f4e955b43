#pragma once

#include "core/data/readers/array.h"
#include "core/io/hdf5_file.h"

namespace halay::readers {

/// `name` is for messages.
ArrayPointer hdf5_array(hdf5::Dataset dataset, const Path& name);

}  // namespace halay::readers
