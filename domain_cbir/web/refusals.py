"""Errors that know their HTTP status. Any other `CbirError` is answered with 400."""

from domain_cbir.errors import CbirError


class Refused(CbirError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
