"""The exceptions that stand for the library's errors."""

from __future__ import annotations


class Error(RuntimeError):
    """A failure in Ingot. ``message`` is its cause, and ``remedy`` says what to do about it, where that is known."""

    def __init__(self, message: str, remedy: str | None = None) -> None:
        super().__init__(message, remedy)
        self.message = message
        self.remedy = remedy

    @property
    def code(self) -> int:
        """The C API's ingot_code."""
        return _BY_CODE.index(type(self))

    def __str__(self) -> str:
        return f"{self.message}\n  fix: {self.remedy}" if self.remedy else self.message


class InvalidArgumentError(Error, ValueError):
    """A wrong name, type, shape or option."""


class InvalidModelError(Error, ValueError):
    """The file is not ONNX, or breaks its specification."""


class UnsupportedError(Error):
    """The model is valid, but Ingot cannot run it."""


class LimitError(Error):
    """The model or a tensor is past one of Ingot's stated limits."""


class OutOfMemoryError(Error):
    """The host or the device has too little memory."""


class FileError(Error):
    """A file cannot be read or written."""


class DamagedError(Error):
    """An engine or a cache fails its checks."""


class DeviceError(Error):
    """The GPU, its driver or NVRTC is missing or has failed."""


class FaultError(Error):
    """A run met an index out of range, or overflowed a type that Ingot narrowed. Later runs work."""


class CancelledError(Error):
    """A progress callback stopped the work."""


class InternalError(Error):
    """A bug in Ingot."""


# In the order of ingot_code.
_BY_CODE = (
    Error,
    InvalidArgumentError,
    InvalidModelError,
    UnsupportedError,
    LimitError,
    OutOfMemoryError,
    FileError,
    DamagedError,
    DeviceError,
    FaultError,
    CancelledError,
    InternalError,
)


def from_code(code: int, message: str, remedy: str | None) -> Error:
    return _BY_CODE[code](message, remedy)
