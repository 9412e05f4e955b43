"""Checks that the #include lines follow docs/architecture.md."""

import re
from collections import defaultdict

import manual
import rig

TOPS = ["collectives", "core", "launcher", "models"]
SOURCES = [
    path.relative_to(rig.ROOT)
    for top in TOPS
    for path in (rig.ROOT / top).rglob("*")
    if path.suffix in (".cpp", ".cu", ".h")
]
PUBLIC = {"/".join(path.parts[2:]): path for path in SOURCES if path.parts[1] == "include"}
VENDORS = {
    "mpi": "collectives/transport",
    "nccl": "collectives/nccl",
    "hdf5|arrow/|parquet/": "core/io/modules",
    "oneapi": "core/backends/cpu",
    "torch/|ATen/": "collectives/include/halay/torch",
    "cu(da|dnn|blas)": "core/backends/cuda",
}


def includes(path, opening):
    return re.findall(rf'^#include {opening}(.*)[">]', (rig.ROOT / path).read_text(), re.MULTILINE)


def part_of(path):
    top, folder, *rest = str(path).replace("include/halay/", "").split("/")
    if top == "launcher" and not rest:
        return "runtime"  # The public headers of launcher/ belong to its runtime.
    return folder if top in ("core", "launcher") else top


def test_the_table_of_dependencies_is_the_real_one():
    page = manual.PAGES["architecture.md"].read_text()
    stated = {}
    for folder, used in re.findall(r"^\| `([a-z/]+/)` \|[^|]+\|([^|]*)\|$", page, re.MULTILINE):
        names = set(re.findall(r"`(\w+)`", used))
        assert names <= set(stated), "a folder includes only from those above it"
        stated[part_of(folder)] = names

    found = defaultdict(set)
    for path in SOURCES:
        used = {part_of(PUBLIC.get(name, name)) for name in includes(path, '"')}
        found[part_of(path)] |= used - {part_of(path)}
    assert found == stated


def test_vendors_headers_stay_in_their_folders():
    for vendor, folder in VENDORS.items():
        users = [p for p in SOURCES if any(re.match(vendor, name) for name in includes(p, "<"))]
        assert users
        assert [path for path in users if not path.is_relative_to(folder)] == []


def test_public_headers_are_all_needed_and_need_nothing_else():
    reached, waiting = set(), {"halay/halay.h", "halay/torch.h"}
    while waiting:
        reached.add(name := waiting.pop())
        allowed = "[a-z_]+|(torch|ATen)/.*" if name.startswith("halay/torch") else "[a-z_]+"
        assert all(re.fullmatch(allowed, each) for each in includes(PUBLIC[name], "<"))
        waiting |= set(includes(PUBLIC[name], '"')) - reached
    assert reached == set(PUBLIC)
