"""What a caller hears while a request runs."""


class Progress:
    """Override the methods that you want to show. A step is named by its sub-query, or `result`."""

    def waiting(self, reason: str) -> None:
        pass

    def started(self, step: str) -> None:
        pass

    def rows(self, step: str, count: int) -> None:
        """The rows read so far. Only the in-process executor reports them."""

    def finished(self, step: str) -> None:
        pass
