"""Remembering what was parsed, within a size. A tree takes some hundred bytes for each character of its text."""

import threading
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

from cachetools import LRUCache, cached

P = ParamSpec("P")
T = TypeVar("T")

_MOST_CHARACTERS = 150_000
# What an entry takes, however short its text.
_LEAST_CHARACTERS = 50


def cached_by_size(function: Callable[P, T]) -> Callable[P, T]:
    """As `lru_cache`, but bounded by the length of the arguments. Callers share a result, so none may change it."""

    @cached(LRUCache(_MOST_CHARACTERS, getsizeof=lambda entry: entry[1]), lock=threading.Lock())
    def with_size(*arguments: P.args, **options: P.kwargs) -> tuple[T, int]:
        texts = [each if isinstance(each, str) else str(each) if type(each) is tuple else "" for each in arguments]
        return function(*arguments, **options), _LEAST_CHARACTERS + sum(map(len, texts))

    @wraps(function)
    def remembered(*arguments: P.args, **options: P.kwargs) -> T:
        return with_size(*arguments, **options)[0]

    return remembered
