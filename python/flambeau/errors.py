"""The exceptions that pass between a handler and its worker."""


class PredictionException(Exception):
    """Fail the batch with this message and HTTP status. Clients see the message."""

    def __init__(self, message: str, error_code: int = 500) -> None:
        super().__init__(message)
        self.message = message
        self.error_code = error_code

    def __str__(self) -> str:
        return f"{self.message} : {self.error_code}"


class BatchCancelled(Exception):
    """Raised in a streaming handler once every request of its batch has been cancelled."""
