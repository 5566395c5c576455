"""What TensorRT's classes have in common: strict attributes, `with`, and failures that are logged, not raised."""

from __future__ import annotations

import functools
import sys
import time
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Concatenate, NoReturn, ParamSpec, TypeVar

from .._errors import Error
from .enums import Severity

_P = ParamSpec("_P")
_R = TypeVar("_R")
_F = TypeVar("_F")
_T = TypeVar("_T")
_Self = TypeVar("_Self", bound="Object")


class Scoped:
    """TensorRT 7 freed an object at the end of a `with`. Later releases free nothing, and programs rely on that."""

    def __enter__(self: _T) -> _T:
        warnings.warn("`with` has no effect: objects are freed when no longer used", DeprecationWarning, stacklevel=2)
        return self

    def __exit__(self, *exception: object) -> None:
        pass


class ILogger(Scoped):
    """Subclass it and define ``log(severity, msg)``."""

    Severity = Severity
    INTERNAL_ERROR, ERROR, WARNING, INFO, VERBOSE = Severity

    def log(self, severity: Any, msg: str) -> None:
        raise NotImplementedError("a subclass of ILogger must define log(severity, msg)")


class Logger(ILogger):
    """Prints messages that are at least as severe as ``min_severity`` to stdout."""

    def __init__(self, min_severity: Severity = Severity.WARNING) -> None:
        self.min_severity = min_severity

    def log(self, severity: Severity, msg: str) -> None:
        if severity <= self.min_severity:
            print(f"[{time.strftime('%m/%d/%Y-%H:%M:%S')}] [TRT] [{'FEWIV'[severity]}] {msg}", flush=True)


def call_user(target: object, method: str, *args: object) -> Any:
    """Calls a method that the user has defined. If it raises, that is printed, and the result is None."""
    try:
        return getattr(target, method)(*args)
    except Exception as error:
        print(f"[ERROR] Exception caught in {method}(): {type(error).__name__}: {error}", file=sys.stderr)
        return None


class Object(Scoped):
    """An object that reports to a logger, and on which a misspelt attribute is an error."""

    _logger: ILogger

    def _log(self, severity: Severity, text: object) -> None:
        call_user(self._logger, "log", severity, str(text))

    if not TYPE_CHECKING:  # a type checker would take it as leave to set anything

        def __setattr__(self, name: str, value: object) -> None:
            if not name.startswith("_") and not any(name in vars(owner) for owner in type(self).__mro__):
                raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")
            object.__setattr__(self, name, value)


class Root(Object):
    """An object that is made from a logger alone."""

    def __init__(self, logger: ILogger) -> None:
        self._logger = expect(logger, ILogger)

    @property
    def logger(self) -> ILogger:
        return self._logger


def logged(failure: _F) -> Callable[[Callable[Concatenate[_Self, _P], _R]], Callable[Concatenate[_Self, _P], _R | _F]]:
    """Makes a method log the library's errors and return `failure`, as TensorRT's do."""

    def decorate(method: Callable[Concatenate[_Self, _P], _R]) -> Callable[Concatenate[_Self, _P], _R | _F]:
        prefix = "" if method.__name__.startswith("_") else f"{method.__qualname__}: "

        @functools.wraps(method)
        def wrapper(self: _Self, /, *args: _P.args, **kwargs: _P.kwargs) -> _R | _F:
            try:
                return method(self, *args, **kwargs)
            except Error as error:
                self._log(Severity.ERROR, f"{prefix}{error}")
                return failure

        return wrapper

    return decorate


def expect(value: object, kind: type[_T]) -> _T:
    if not isinstance(value, kind):
        raise TypeError(f"expected {kind.__name__}, not {type(value).__name__}")
    return value


class OnlyInV8:
    """A member that TensorRT 10 removed. It must stay absent, since programs tell the versions apart by it."""

    def __init__(self, replacement: str) -> None:
        self.replacement = replacement

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        self.__set__(instance, None)

    def __set__(self, instance: object, value: Any) -> NoReturn:
        raise AttributeError(
            f"'{self.name}' belongs to TensorRT 8: use {self.replacement}, or `import ingotrt.v8 as trt`"
        )


class Flags:
    """A bit mask, with a bit for each member of an enumeration."""

    flags = 0

    def get_flag(self, flag: Any) -> bool:
        return bool(self.flags >> int(flag) & 1)

    def set_flag(self, flag: Any) -> None:
        self.flags |= 1 << int(flag)

    def clear_flag(self, flag: Any) -> None:
        self.flags &= ~(1 << int(flag))
