"""State that outlives a process: what the chip and its parts keep between commands."""

from typing import Any, ClassVar


class Part:
    """The attributes named in `STATE` are JSON values or bytes; the class holds their defaults."""

    STATE: ClassVar[tuple[str, ...]]

    def save(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name in self.STATE}

    def load(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def power_on(self) -> None:
        for name in self.STATE:
            vars(self).pop(name, None)
