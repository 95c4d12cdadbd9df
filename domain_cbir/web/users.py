"""Named users. Their file holds hashes only, and a running server sees each change at once."""

import hashlib
import hmac
import json
import os
import re
import secrets
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from filelock import FileLock

from domain_cbir.errors import CbirError
from domain_cbir.web.own_files import owner_only

SHORTEST_PASSWORD = 12
SCRYPT_COST = 2**16  # with r=8 and p=2: 64 MB, and a few tenths of a second
_COSTS = [2**power for power in range(1, 18)]  # those that fit in the memory that scrypt is given


@dataclass(frozen=True)
class User:
    """`salt` changes with the password, which ends the user's sign-ins. `token` is a SHA-256."""

    salt: str
    cost: int
    scrypt: str
    token: str = ""

    def __post_init__(self) -> None:
        """The file may have been edited, and a value that only a sign-in uses would fail there."""
        are_hex = all(re.fullmatch("([0-9a-f]{2})*", one) for one in (self.salt, self.scrypt, self.token))
        if not (are_hex and type(self.cost) is int and self.cost in _COSTS):
            raise ValueError("a salt, cost or hash is not one that `users` writes")


class Users:
    def __init__(self, folder: Path) -> None:
        self._path = folder / "users.json"

    def all(self) -> dict[str, User]:
        try:
            return {name: User(**one) for name, one in json.loads(self._path.read_bytes()).items()}
        except FileNotFoundError:
            return {}
        except OSError as error:  # as when another account has added a user
            raise CbirError(
                f"The users' file {self._path.name} cannot be read ({error.strerror}). "
                "Give it to the account that runs `serve`."
            ) from error
        except (ValueError, TypeError, AttributeError, RecursionError) as error:
            where = f" at line {error.lineno}" if isinstance(error, json.JSONDecodeError) else ""
            raise CbirError(
                f"The users' file {self._path.name} is damaged{where}. "
                "Restore it, or delete it and add them again."
            ) from error

    def set_password(self, name: str, password: str) -> None:
        """Add the user if need be. Any token of theirs ends, as it may have leaked with the old password."""
        if not re.fullmatch(r"\w[\w.@-]{0,63}", name):
            raise CbirError(f"{name!r} cannot name a user. Use up to 64 letters, digits, dots and hyphens.")
        if len(password) < SHORTEST_PASSWORD:
            raise CbirError(f"That password is too short. Use at least {SHORTEST_PASSWORD} characters.")
        salt = secrets.token_hex(16)
        with self._changing() as users:
            users[name.casefold()] = User(salt, SCRYPT_COST, _scrypt(password, salt, SCRYPT_COST))

    def new_token(self, name: str) -> str:
        """For the user's scripts, in place of any earlier one."""
        token = secrets.token_urlsafe(32)
        with self._changing(name) as users:
            users[name.casefold()] = replace(users[name.casefold()], token=digest(token))
        return token

    def remove(self, name: str) -> None:
        with self._changing(name) as users:
            del users[name.casefold()]

    def with_password(self, name: str, password: str) -> User | None:
        """An unknown name takes as long as a wrong password, so that timing tells nothing."""
        user = self.all().get(name) or User("00", SCRYPT_COST, "")
        return user if hmac.compare_digest(_scrypt(password, user.salt, user.cost), user.scrypt) else None

    def with_token(self, token: str) -> str | None:
        wanted = digest(token)
        return next(
            (name for name, one in self.all().items() if hmac.compare_digest(one.token, wanted)), None
        )

    @contextmanager
    def _changing(self, existing: str | None = None) -> Iterator[dict[str, User]]:
        with FileLock(self._path.with_suffix(".lock"), mode=0o600):
            users = self.all()
            if existing is not None and existing.casefold() not in users:
                raise CbirError(f"There is no user {existing!r}. `users` lists them.")
            yield users
            partial = self._path.with_suffix(".partial")
            with open(partial, "w", encoding="utf-8", opener=owner_only) as file:
                json.dump({name: asdict(one) for name, one in sorted(users.items())}, file, indent=1)
            os.replace(partial, self._path)


def digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def _scrypt(password: str, salt: str, cost: int) -> str:
    typed = unicodedata.normalize("NFKC", password).encode(errors="replace")
    return hashlib.scrypt(typed, salt=bytes.fromhex(salt), n=cost, r=8, p=2, maxmem=1 << 28).hex()
