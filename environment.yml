# This environment has all that the build and the tests need, and installs without root.
# docs/install.md has the steps.
name: halay
channels:
  - conda-forge
  - nodefaults
dependencies:
  - cmake >=3.22
  - cxx-compiler
  - ninja
  - openmpi 5.*
  - cxxopts
  - hdf5 * nompi*
  - icu
  - isa-l
  - libarchive
  - libexif
  - libhwloc
  - libhwy
  - libjpeg-turbo
  - libparquet
  - libpng
  - libutf8proc
  - nlohmann_json
  - onednn 3.* omp*
  - pcre2
  - protobuf-c
  - spdlog
  - tomlplusplus
  - xxhash
  - yaml-cpp
  - zlib
  - python >=3.10
  - pip
  # Only the tests need the packages below.
  - catch2 3.*
  - curl
  - mpi4py
  - numpy
  - pillow
  - pytorch-cpu
  - scikit-learn
  - torchvision
