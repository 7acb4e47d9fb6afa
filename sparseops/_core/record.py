"""Read-only records that cost next to nothing to define.

A dataclass compiles its methods when its module is imported, which takes 0.3 to 2 ms for each class. So the modules
that `import sparseops` loads define none: a record that is made often has a plain `__init__`, and others use `Record`.
"""

from typing import Any, ClassVar, NoReturn, dataclass_transform

_REQUIRED = object()


@dataclass_transform(eq_default=False)
class Record:
    """A base class whose constructor fills the fields that a subclass annotates, which may have defaults."""

    _defaults: ClassVar[dict[str, Any]] = {}  # Of every field, in order.

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        own = {name: vars(cls).get(name, _REQUIRED) for name in cls.__annotations__}
        cls._defaults = cls._defaults | own
        for name in own.keys() & vars(cls).keys():
            delattr(cls, name)  # Python reads an attribute more slowly if the class has one of the same name.

    def __init__(self, *values: Any, **named: Any) -> None:
        positional = dict(zip(list(self._defaults)[: len(values)], values, strict=True))
        if repeated := positional.keys() & named.keys():
            raise TypeError(f"{type(self).__name__} got the field {repeated.pop()} twice")
        fields = self._defaults | positional | named
        for name, value in fields.items():
            if value is _REQUIRED or name not in self._defaults:
                raise TypeError(f"{type(self).__name__} {'needs the' if value is _REQUIRED else 'has no'} field {name}")
            object.__setattr__(self, name, value)
        self.__post_init__()

    def __post_init__(self) -> None:
        """A subclass's last step of construction."""

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"{type(self).__name__}.{name} is read-only")
