"""Prints each name that a program can use in the package, and each way to pass an argument."""

import inspect
from collections.abc import Callable, Iterator

import towline


def arguments(name: str, function: Callable[..., object]) -> Iterator[str]:
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.kind != parameter.KEYWORD_ONLY:
            yield f"{name}({parameter.name} at {place})"
        if parameter.kind != parameter.POSITIONAL_ONLY:
            yield f"{name}({parameter.name}=)"
        if parameter.default is not parameter.empty:
            yield f"{name}(without {parameter.name})"


def members(name: str, kind: type) -> Iterator[str]:
    for member in {*dir(kind), *getattr(kind, "__dataclass_fields__", ())}:
        if member == "__init__" or not member.startswith("_"):
            yield f"{name}.{member}"
            # Only clients are made by their users.
            is_called = member != "__init__" or name.endswith("Client")
            if is_called and inspect.isfunction(function := getattr(kind, member, None)):
                yield from arguments(f"{name}.{member}", function)


for name in towline.__all__:
    value = getattr(towline, name)
    print(name, *(members(name, value) if inspect.isclass(value) else ()), sep="\n")
