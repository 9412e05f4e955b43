"""The base of all stages: their Params, and how they are saved and loaded."""

import difflib
import numbers
import os
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar, cast

from pyspark.ml.param import Param, Params, TypeConverters
from pyspark.ml.util import (
    DefaultParamsReader,
    DefaultParamsWriter,
    MLReadable,
    MLWritable,
    MLWriter,
)

S = TypeVar("S", bound="Stage")
#: The version of a saved stage's folder.
_FORMAT = 1
#: A stage's weights are cut into Parquet rows of this size.
_ROW_BYTES = 8 << 20


class _Param(Param[Any]):
    default: Any = None


def param(doc: str, convert: Callable[[Any], Any] | None = None, default: Any = None) -> Param[Any]:
    """Declares a Param, which takes its attribute's name. Setting it to None is always allowed."""

    def checked(value: Any) -> Any:
        return value if value is None or convert is None else convert(value)

    declared = _Param(Params._dummy(), "", doc, checked)
    declared.default = default
    return declared


def at_least(least: int) -> Callable[[Any], int]:
    def convert(value: Any) -> int:
        if (number := TypeConverters.toInt(value)) < least:
            raise TypeError(f"It must be at least {least}, not {number}")
        return number

    return convert


def to_path(value: Any) -> str:
    return str(os.fspath(value))


def to_names(value: Any) -> list[str]:
    return TypeConverters.toListString([value] if isinstance(value, str) else value)


def to_plain(value: Any) -> Any:
    """Returns numbers, strings, and lists and dicts of them, as JSON takes them."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: to_plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(to_plain, value))
    return value if value is None or isinstance(value, numbers.Real) else to_path(value)


class Stage(Params, MLReadable[Any], MLWritable):
    """Takes its Params as keywords. Each has a getter and a setter, such as `setNumProc`."""

    #: These Params hold objects that JSON cannot, so `_payload` must store them.
    _OBJECTS: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        for name in dir(cls):
            if isinstance(getattr(cls, name, None), Param):
                cls._add_accessors(name)

    @classmethod
    def _add_accessors(cls, name: str) -> None:
        getattr(cls, name).name = name
        title = "".join(word[0].upper() + word[1:] for word in name.split("_"))
        if not hasattr(cls, f"get{title}"):
            setattr(cls, f"get{title}", lambda self: self.getOrDefault(name))
        if not hasattr(cls, f"set{title}"):
            setattr(cls, f"set{title}", lambda self, value: self.setParams(**{name: value}))

    def __init__(self, **params: Any) -> None:
        super().__init__()
        own = [each for each in self.params if isinstance(each, _Param)]
        self._setDefault(**{each.name: each.default for each in own})
        self.setParams(**params)

    def setParams(self: S, **params: Any) -> S:
        names = [each.name for each in self.params]
        for name in params.keys() - names:
            close = difflib.get_close_matches(name, names, 1)
            hint = f"; did you mean {close[0]}?" if close else ""
            raise TypeError(f"{type(self).__name__} has no parameter {name}{hint}")
        return self._set(**params)

    def _value(self, name: str) -> Any:
        """A Param that was set to None has its default."""
        value = self.getOrDefault(name)
        return self._defaultParamMap.get(self.getParam(name)) if value is None else value

    def _required(self, name: str) -> Any:
        if (value := self._value(name)) is None:
            raise ValueError(f"{type(self).__name__} needs the parameter {name}")
        return value

    def _payload(self) -> bytes:
        """Returns what is saved beside the Params, such as weights."""
        return b""

    def _restore(self, payload: bytes) -> None:
        """Takes what `_payload` returned. The Params have been set."""

    def write(self) -> MLWriter:
        return _Writer(self)

    @classmethod
    def read(cls) -> DefaultParamsReader[Any]:
        return _Reader(cast(Any, cls))


class _Writer(DefaultParamsWriter):
    """Spark writes both parts, so the path may be on any file system that it knows."""

    instance: Stage

    def save(self, path: str) -> None:
        # This may fail, and must do so before an older stage at the path is removed.
        self._content = self.instance._payload()
        super().save(path)

    def saveImpl(self, path: str) -> None:
        stage, content = self.instance, self._content
        plain = {p.name: value for p, value in stage._paramMap.items()}
        plain = {name: value for name, value in plain.items() if name not in stage._OBJECTS}
        # Loading imports the class by this name, so it must be the public one.
        notes: dict[str, Any] = {"halayFormat": _FORMAT, "halayBytes": len(content)}
        if type(stage).__module__.startswith("halay.spark."):
            notes["class"] = f"halay.spark.{type(stage).__name__}"
        self.saveMetadata(stage, path, self.sc, notes, plain)
        rows = [(at, content[at : at + _ROW_BYTES]) for at in range(0, len(content), _ROW_BYTES)]
        if rows:
            parts = self.sc.parallelize(rows, len(rows))
            frame = self.sparkSession.createDataFrame(parts, "offset long, content binary")
            frame.write.parquet(f"{path}/data")


class _Reader(DefaultParamsReader[Any]):
    def load(self, path: str) -> Any:
        notes = self.loadMetadata(path, self.sc)
        if notes.get("halayFormat", 0) > _FORMAT:
            raise ValueError(f"{path} was saved by a later version of halay")
        stage: Any = super().load(path) if "halayFormat" in notes else None
        if not issubclass(type(stage), self.cls):
            raise ValueError(f"{path} holds a {notes['class']}, not a {self.cls.__name__}")
        if notes["halayBytes"]:
            rows = self.sparkSession.read.parquet(f"{path}/data").toLocalIterator()
            content = b"".join(row.content for row in sorted(rows, key=lambda row: row.offset))
            if len(content) != notes["halayBytes"]:
                raise ValueError(f"{path}/data has {len(content)} of {notes['halayBytes']} bytes")
            stage._restore(content)
        return stage
