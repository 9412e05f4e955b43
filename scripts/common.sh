# shellcheck shell=bash
# Sourced by the other scripts, which then run from the project's root.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

build_dir=${HALAY_BUILD_DIR:-build}

if ((EUID == 0)); then
  export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
fi

fail() {
  echo "$(basename "$0"): $*" >&2
  exit 2
}

# Prints the comment at the top of the running script.
usage() {
  sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"
}

# build TARGET...
build() {
  local options=()
  [[ -f $build_dir/CMakeCache.txt ]] || options+=(-G Ninja)
  [[ -z ${CI:-} ]] || options+=(-DHALAY_WARNINGS_AS_ERRORS=ON -DHALAY_SANITIZER_TESTS=ON)
  if .venv/bin/python -c 'import nanobind' 2>/dev/null; then
    options+=(-DHALAY_PYTHON=ON "-DPython_EXECUTABLE=$PWD/.venv/bin/python")
  fi
  cmake -S . -B "$build_dir" "${options[@]}" --log-level=WARNING
  cmake --build "$build_dir" --parallel "$(nproc)" --target "$@"
}
