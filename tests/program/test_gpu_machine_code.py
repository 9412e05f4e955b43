"""What nvcc makes of halay's own kernels. The build keeps ptxas's reports and embeds the PTX."""

import re
import subprocess

import pytest

import rig

SOURCES = rig.ROOT / "core/backends/cuda"
OBJECTS = rig.BUILD / "core/backends/cuda/CMakeFiles/halay_cuda_kernels.dir"

# These kernels move whole tensors in each step, so the memory's bandwidth bounds them.
STREAMING = ["Activation", "ActivationGradient", "Add", "AddBias", "Convert", "Dropout", "Relu"]
STREAMING += ["ReluGradient", "AveragePool", "AveragePoolGradient", "MaxPool", "MaxPoolGradient"]
STREAMING += ["Normalize", "NormalizeGradient", "InputGradient", "Rotate", "ScoreRow", "CopyRows"]
STREAMING += ["Embed", "LstmCell", "LstmCellGradient", "AdamUpdate", "RmsPropUpdate", "SgdUpdate"]
STREAMING += ["DisjointPoolGradient"]
ATTENTION = ["Attend", "QueryGradient", "KeyAndValueGradient"]


def outputs(suffix):
    if not OBJECTS.exists():
        pytest.skip("the build has no cuda module")
    return [OBJECTS / f"{source.name}.o{suffix}" for source in sorted(SOURCES.glob("*.cu"))]


def demangled(symbols):
    return subprocess.check_output(["c++filt"], input="\n".join(symbols), text=True).splitlines()


@pytest.fixture(scope="module")
def reports():
    """Returns the name, the architecture and the spilled bytes of each compiled kernel."""
    pattern = r"Compiling entry function '(\w+)' for 'sm_(\d+)\w*'.*?(\d+) bytes spill stores"
    text = "".join(path.read_text() for path in outputs(".ptxas"))
    found = re.findall(pattern, text, re.DOTALL)
    assert len(found) == text.count("Compiling entry function") > 0
    symbols, architectures, spills = zip(*found, strict=True)
    return list(zip(demangled(symbols), map(int, architectures), map(int, spills), strict=True))


@pytest.fixture(scope="module")
def ptx():
    """Returns each kernel's PTX by its name."""
    texts = [path.read_bytes().decode("latin-1") for path in outputs("")]
    pattern = r"\.target sm_(\d+)([^\0]*)"
    modules = [
        code for text in texts for arch, code in re.findall(pattern, text) if int(arch) >= 80
    ]
    if not modules:
        pytest.skip("the build embeds no PTX for sm_80 or later")
    kernels = [kernel for module in modules for kernel in module.split(".entry ")[1:]]
    return dict(zip(demangled(kernel.split("(")[0] for kernel in kernels), kernels, strict=True))


def kernels_named(name, ptx):
    found = [code for kernel, code in ptx.items() if re.search(rf"::{name}\b", kernel)]
    assert found, f"there is no kernel named {name}"
    return found


def test_the_default_build_has_code_for_turing_to_blackwell(reports):
    cache = (rig.BUILD / "CMakeCache.txt").read_text()
    if re.search("^CMAKE_CUDA_ARCHITECTURES:", cache, re.MULTILINE):
        pytest.skip("the build names its own architectures")
    nvcc = re.search("^CUDAToolkit_NVCC_EXECUTABLE:.*=(.*)", cache, re.MULTILINE)[1]
    known = subprocess.check_output([nvcc, "--list-gpu-code"], text=True).split()
    wanted = {number for number in (75, 80, 86, 90, 100, 120) if f"sm_{number}" in known}
    assert {architecture for _, architecture, _ in reports} == wanted


def test_no_kernel_spills_registers_from_ampere_on(reports):
    spills = [size for _, architecture, size in reports if architecture >= 80]
    if not spills:
        pytest.skip("the build has no code for sm_80 or later")
    assert [report for report in reports if report[1] >= 80 and report[2] > 0] == []


@pytest.mark.parametrize("name", STREAMING + ATTENTION)
def test_a_thread_moves_16_bytes_at_once(name, ptx):
    for code in kernels_named(name, ptx):
        assert re.search(r"\bld\.global(\.\w+)*\.v4\.[fbu]32", code)
        assert re.search(r"\bst\.global(\.\w+)*\.v4\.[fbu]32", code)


def test_no_index_takes_a_64_bit_division(ptx):
    dividing = [name for name, code in ptx.items() if re.search(r"\b(div|rem)\.[su]64", code)]
    # The first divides the values themselves. The second serves losses other than cross-entropy.
    assert [name for name in dividing if not re.search("::(Divide|ScoreTerm)<", name)] == []


def test_no_kernel_uses_atomics_whose_order_would_vary(ptx):
    assert [name for name, code in ptx.items() if re.search(r"\s(atom|red)\.", code)] == []


@pytest.mark.parametrize("name", ATTENTION)
def test_attention_has_a_kernel_for_each_format_of_the_tensor_cores(name, ptx):
    pattern = r"mma\.sync\.aligned\.\w+\.row\.col\.f32\.(\w+)\."
    formats = [sorted(set(re.findall(pattern, code))) for code in kernels_named(name, ptx)]
    assert sorted(formats) == [[], ["bf16"], ["tf32"]]


def test_a_transpose_turns_its_tiles_in_shared_memory(ptx):
    [code] = kernels_named("Transpose", ptx)
    assert re.search(r"st\.shared.*bar\.sync.*ld\.shared", code, re.DOTALL)


def test_the_threads_of_a_warp_share_the_sum_of_a_norm(ptx):
    [code] = kernels_named("ClipFactor", ptx)
    assert "shfl.sync" in code
