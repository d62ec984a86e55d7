"""The bound on the bytes that all requests hold together: uploads, and answers not yet sent."""

from graphkiln_service.errors import out_of_room


class Budget:
    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.held = 0


class Hold:
    """One request's share of the budget."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self.size = 0

    def __enter__(self) -> "Hold":
        return self

    def __exit__(self, *_: object) -> None:
        self.resize(0)

    @property
    def ceiling(self) -> int | None:
        """The size that it may grow to. A request that is alone has none: trying again would never help it."""
        others = self._budget.held - self.size
        return self._budget.limit - others if others else None

    def check(self, size: int) -> None:
        ceiling = self.ceiling
        if ceiling is not None and size > ceiling:
            raise out_of_room()

    def grow(self, more: int) -> None:
        self.check(self.size + more)
        self.resize(self.size + more)

    def resize(self, size: int) -> None:
        self._budget.held += size - self.size
        self.size = size
