"""Who is asking: the holder of the start token or, once a collection has any, a named user."""

import hmac
import secrets
from dataclasses import dataclass
from threading import Lock
from time import monotonic

from domain_cbir.web.refusals import Refused
from domain_cbir.web.users import Users, digest

TOKEN_HOLDER = "(token)"  # no user can have this name
SIGN_IN_SECONDS = 12 * 3600
TRIES, TRIES_SECONDS = 5, 300
_NAMES_FROM_AN_ADDRESS = 10


@dataclass(frozen=True)
class _SignIn:
    user: str
    salt: str
    ends: float


class Access:
    """There is no start token beside named users, so that the audit log always names a person."""

    def __init__(self, users: Users) -> None:
        self._users = users
        self.token = None if users.all() else secrets.token_urlsafe(32)
        self._sign_ins: dict[str, _SignIn] = {}  # by the digest of the cookie
        self._failures: list[tuple[float, str, str]] = []
        self._one_try_at_a_time = Lock()  # each takes 64 MB, and guesses in parallel must all be counted

    def bearer_of(self, token: str) -> str | None:
        if self.token is None:
            return self._users.with_token(token)
        return TOKEN_HOLDER if hmac.compare_digest(digest(token), digest(self.token)) else None

    def holder_of(self, cookie: str) -> str | None:
        sign_in = self._sign_ins.get(digest(cookie))
        if not sign_in or sign_in.ends < monotonic():
            return None
        if self.token:
            return sign_in.user
        user = self._users.all().get(sign_in.user)
        return sign_in.user if user and user.salt == sign_in.salt else None

    def sign_in(self, name: str, secret: str, address: str) -> tuple[str, str]:
        """The user, and a new cookie. `secret` is their password, or the start token."""
        if self.token:
            if not self.bearer_of(secret.strip()):
                raise Refused(401, "That token is not this server's. Copy the one that `serve` printed.")
            sign_in = _SignIn(TOKEN_HOLDER, "", monotonic() + SIGN_IN_SECONDS)
        else:
            name = name.strip().casefold()
            sign_in = _SignIn(name, self._salt_of(name, secret, address), monotonic() + SIGN_IN_SECONDS)
        cookie = secrets.token_urlsafe(32)
        self._sign_ins[digest(cookie)] = sign_in
        return sign_in.user, cookie

    def sign_out(self, cookie: str) -> None:
        self._sign_ins.pop(digest(cookie), None)

    def _salt_of(self, name: str, password: str, address: str) -> str:
        with self._one_try_at_a_time:
            self._failures = [one for one in self._failures if one[0] > monotonic() - TRIES_SECONDS]
            # Counted by address, so that nobody can lock a colleague out from another machine.
            tried = [other for _, other, whence in self._failures if whence == address]
            if tried.count(name) >= TRIES or len(tried) >= TRIES * _NAMES_FROM_AN_ADDRESS:
                raise Refused(429, f"Too many wrong passwords. Try again in {TRIES_SECONDS // 60} minutes.")
            if user := self._users.with_password(name, password):
                return user.salt
            self._failures.append((monotonic(), name, address))
        raise Refused(401, "The name or the password is wrong. Try again.")
