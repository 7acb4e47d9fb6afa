KEEPS_MEMORY: bool

class Block:
    def __init__(self, size: int) -> None: ...
