"""The live terminal monitor for KVM hosts.

The names in `__all__` are the public API, which docs/python.md describes. Every module inside this
package is internal, and may change in any release.
"""

from vmtop.errors import VmtopError

__version__ = "0.1.0"
__all__ = ["Frame", "Recording", "Verdict", "VmtopError", "open_recording", "watch"]

# The command line and the agent import this package too, so the API is imported on first use.
TYPE_CHECKING = False  # Type checkers treat it as true. This avoids importing `typing`.
if TYPE_CHECKING:
    from vmtop.api import Frame, Recording, Verdict, open_recording, watch
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'vmtop' has no attribute {name!r}")
        from vmtop import api

        return getattr(api, name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
