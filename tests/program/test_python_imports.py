"""The modules of the Python package import each other in one direction only."""

import ast
import graphlib

import pytest

import rig

SOURCES = rig.ROOT / "launcher/python"
FRAMEWORKS = {"jax", "keras", "pyspark", "tensorflow", "torch"}


def module_paths(root):
    paths = {}
    for path in root.rglob("*.py*"):
        if path.suffix in (".py", ".pyi"):
            name = ".".join(path.relative_to(root).with_suffix("").parts)
            paths[name.removesuffix(".__init__")] = path
    return paths


def packages_above(module):
    parts = module.split(".")
    return {".".join(parts[:end]) for end in range(1, len(parts))}


def imports_of(module, paths):
    """Returns the modules that any import statement of `module` runs, also within a function."""
    named = set()
    for node in ast.walk(ast.parse(paths[module].read_text())):
        if isinstance(node, ast.Import):
            named |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{module} has a relative import on line {node.lineno}"
            members = [f"{node.module}.{alias.name}" for alias in node.names]
            named |= {member if member in paths else node.module for member in members}
    # Importing a.b.c also runs a and a.b, unless the importer is itself part of them.
    packages = {package for name in named for package in packages_above(name)}
    return named | (packages - packages_above(module) - {module})


def import_graph(root):
    paths = module_paths(root)
    return {module: imports_of(module, paths) for module in paths}


def find_cycle(graph):
    """Returns the modules of one import cycle, or an empty list."""
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1][::-1]
    return []


def test_the_package_has_no_import_cycle():
    graph = import_graph(SOURCES)
    assert "halay.numpy" in graph["halay.torch"]
    assert not (cycle := find_cycle(graph)), " imports ".join(cycle)


def test_the_shared_modules_import_no_framework_and_no_front_end():
    graph = import_graph(SOURCES)
    shared = {module for module in graph if module.startswith("halay._")}
    # Each of these serves one framework, and is imported only once that framework is in use.
    shared -= {"halay._torch_adapter", *(f"halay._frameworks.{name}" for name in FRAMEWORKS)}
    assert shared
    for module in shared:
        from_halay = {name for name in graph[module] if name.startswith("halay.")}
        assert from_halay <= shared, module
        assert not graph[module] & FRAMEWORKS, module


@pytest.mark.parametrize(
    "files",
    [
        {"a.py": "def late():\n    from top import b", "b.py": "from top.a import late"},
        {"a.py": "import top.sub.b", "sub/__init__.py": "import top.a", "sub/b.py": ""},
        {"sub/__init__.py": "from top.sub import b", "sub/b.py": "from top.sub import value"},
    ],
    ids=["within a function", "through a package", "from its own package"],
)
def test_a_hidden_cycle_is_found(files, tmp_path):
    (tmp_path / "top/sub").mkdir(parents=True)
    for name, text in files.items():
        (tmp_path / "top" / name).write_text(text)
    assert find_cycle(import_graph(tmp_path))
