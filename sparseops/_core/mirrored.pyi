from typing import Any

class Mirrored:
    @property
    def mirror(self) -> Any: ...
