"""Starts gpuctl's hook, then gives way to the sitecustomize that Python would have run.

Any Python in the traced program's tree runs this file, so it keeps to what all of them parse.
"""

import os
import sys

_folder = os.path.dirname(os.path.abspath(__file__))
try:
    if sys.version_info >= (3, 8):  # noqa: UP036
        import _gpuctl_hook

        _gpuctl_hook.start()
except (ImportError, AttributeError):
    # This Python has no ctypes, or the library was not preloaded into it.
    pass

sys.path[:] = [entry for entry in sys.path if entry != _folder]
_this = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")
except ImportError as error:
    if getattr(error, "name", "sitecustomize") != "sitecustomize":
        raise
finally:
    sys.modules.setdefault("sitecustomize", _this)
