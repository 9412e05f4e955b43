"""A user's CMake project, made of what the manual shows."""

import rig


def build(folder, lists, source, *options):
    """Returns the program."""
    folder.mkdir()
    (folder / "CMakeLists.txt").write_text(lists)
    (folder / "main.cpp").write_text(source)
    rig.run(["cmake", "-S", folder, "-B", folder / "build", "-G", "Ninja", *options])
    rig.run(["cmake", "--build", folder / "build", "--target", "mine", "-j", 2], limit=3600)
    return folder / "build/mine"


def assert_trains(program, data, folder):
    """The README's program, on 2 ranks, against `halay train` on one."""
    rig.run([program, data], ranks=2, cwd=folder)
    own = folder / "own"
    settings = {"optimizer": "adam", "lr": 1e-3, "global_batch": 128, "warmup_steps": 0}
    rig.train(data=data, out=own, epochs=1, **settings)
    scored = rig.halay("eval", weights=folder / "run/model.safetensors", data=data, json=True)
    assert abs(scored.json()["loss"] - rig.metrics(own, "eval")[0]["loss"]) < 1e-3
