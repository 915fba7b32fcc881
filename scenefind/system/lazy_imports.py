"""Package exports whose modules are imported on first access."""

from collections.abc import Callable
from importlib import import_module


def create_lazy_getattr(package: str, **module_by_name: str) -> Callable[[str], object]:
    """Return a module-level `__getattr__`. Each keyword maps an exported name to its module, relative to `package`."""

    def import_attribute(name: str) -> object:
        if name not in module_by_name:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(f"{package}.{module_by_name[name]}"), name)

    return import_attribute
