"""`close()` and `with`, for every pipeline."""

from typing import TYPE_CHECKING, Any, Self

from ovgenai.errors import InputError
from ovgenai.machine import release_memory


class Closable:
    def close(self) -> None:
        """Free the model. Calls that are running end as usual, and later ones raise."""
        self.__dict__ = {"_is_closed": True}
        release_memory()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    if not TYPE_CHECKING:  # or no misspelt attribute would be found

        def __getattr__(self, name: str) -> Any:
            """`close` drops every member, so whichever one a later call needs first gives this error."""
            if "_is_closed" in self.__dict__ and name.startswith("_") and not name.endswith("_"):
                raise InputError(f"This {type(self).__name__} is closed. Make a new one.")
            return object.__getattribute__(self, name)
