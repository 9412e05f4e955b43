# shellcheck shell=bash
# Sourced by the other scripts, which then run from the project's root.
set -euo pipefail
unset CDPATH
script=$(realpath "$0")
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# In the conda environment of environment.yml, the scripts install nothing from Debian, and use a
# separate build folder and virtual environment.
in_conda=false suffix=''
if [[ -n ${CONDA_PREFIX:-} && -d $CONDA_PREFIX/include/hwy && -d $CONDA_PREFIX/include/oneapi/dnnl ]]; then
  in_conda=true suffix=-conda
fi
build_dir=${HALAY_BUILD_DIR:-build$suffix}
venv=.venv$suffix
cmake_options=()

if ((EUID == 0)); then
  export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
fi

fail() {
  echo "$(basename "$0"): $*" >&2
  exit 2
}

# Prints the comment at the top of the running script.
usage() {
  sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$script"
}

# Prints the folder of Fashion-MNIST. It downloads the data unless Debian's package is installed.
fashion_mnist() {
  local packaged=/usr/share/datasets/fashion-mnist
  if [[ -d $packaged ]]; then echo $packaged; else scripts/fetch-data fashion-mnist; fi
}

# Configures the build, and builds the targets that are given as arguments.
build() {
  local options=()
  [[ -f $build_dir/CMakeCache.txt ]] || options+=(-G Ninja)
  [[ -z ${CI:-} ]] || options+=(-DHALAY_WARNINGS_AS_ERRORS=ON -DHALAY_SANITIZER_TESTS=ON)
  if $venv/bin/python -c 'import nanobind' 2>/dev/null; then
    options+=(-DHALAY_PYTHON=ON "-DPython_EXECUTABLE=$PWD/$venv/bin/python")
  fi
  if $in_conda; then options+=("-DCMAKE_PREFIX_PATH=$CONDA_PREFIX"); fi
  cmake -S . -B "$build_dir" "${options[@]}" "${cmake_options[@]}" --log-level=WARNING
  cmake --build "$build_dir" --parallel "$(nproc)" --target "$@"
}
