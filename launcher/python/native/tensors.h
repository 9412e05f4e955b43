#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <memory>

#include "halay/device/buffer.h"

// Tensors pass between Python and halay as contiguous arrays, through DLPack or the buffer
// protocol.
namespace halay::python {

using Array = nanobind::ndarray<nanobind::c_contig>;

/// Throws InputError for a type or a device that halay does not know.
BufferView view_of_array(const Array& array);

/// Returns an array that keeps `buffer` alive, which must be host memory.
nanobind::ndarray<nanobind::array_api> array_of(const std::shared_ptr<Buffer>& buffer);

/// Views 16-bit integers as bfloat16, which NumPy cannot export itself.
nanobind::ndarray<nanobind::array_api> as_bfloat16(const Array& bits);

}  // namespace halay::python
