"""The exceptions that abort a batch. `error_recovery` handles them, so they never reach a client."""


class BatchSupersededError(Exception):
    """The batch's results must be discarded, because its lease was lost or its model was replaced."""


class UnreadableOriginalError(Exception):
    """A new model needs blocks of an image that an earlier job indexed, but its file cannot be read or decoded."""

    def __init__(self, path: str, reason: str) -> None:
        super().__init__(f"{path} can't be read: {reason.rstrip('.')}.")
