"""A dictionary that forgets its oldest entries, so that endless new shapes use bounded memory."""

import threading
from typing import Any, TypeVar

Entry = TypeVar("Entry")


class BoundedCache(dict[Any, Entry]):
    """Read it with `get`, which takes no lock."""

    def __init__(self, capacity: int = 1024) -> None:
        super().__init__()
        self._capacity = capacity
        self._lock = threading.Lock()

    def clear(self) -> None:
        with self._lock:
            super().clear()

    def add(self, key: Any, entry: Entry) -> Entry:
        with self._lock:
            if len(self) >= self._capacity and key not in self:
                del self[next(iter(self))]
            self[key] = entry
        return entry
