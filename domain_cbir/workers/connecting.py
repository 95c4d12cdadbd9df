"""Connects to a Dask scheduler, or says soon why not."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from distributed import Client, Security
from distributed.comm import connect

from domain_cbir.errors import CbirError


def client_of(address: str, seconds: float) -> Client:
    """Certificates come from Dask's own configuration."""
    host, _, port = str(address).rpartition("://")[2].rpartition(":")
    if not (isinstance(address, str) and host and port.isdecimal() and int(port) < 1 << 16):
        raise CbirError(
            f"{address!r} is not a scheduler's address. Write tcp://HOST:PORT or tls://HOST:PORT."
        )
    try:
        with ThreadPoolExecutor(1) as thread:  # this one may have an event loop, as in a notebook
            thread.submit(asyncio.run, _greet(address, seconds)).result()
        return Client(address, timeout=seconds, set_as_default=False, name="domain-cbir")
    except Exception as error:  # each transport, and TLS, has errors of its own
        raise CbirError(
            f"The scheduler at {address} cannot be reached ({_cause(error)}). Check that `dask scheduler` "
            "runs there, that the firewall lets you through, and for tls:// the certificates."
        ) from error


async def _greet(address: str, seconds: float) -> None:
    """`Client` waits for ever on a port that accepts and then says nothing: its timeout ends before that."""
    async with asyncio.timeout(seconds + 1):
        connection = await connect(address, seconds, **Security().get_connection_args("client"))
        await connection.close()


def _cause(error: BaseException) -> str:
    while isinstance(error.__cause__, OSError):
        error = error.__cause__
    if isinstance(error, TypeError) and "ssl_context" in str(error):
        return "Dask is not configured with certificates"
    return getattr(error, "strerror", None) or str(error).rstrip(".") or "no answer"
