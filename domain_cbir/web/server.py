"""Listens, and runs the workbench until it is stopped."""

import errno
import logging
import signal
import socket
import ssl
import warnings
from collections.abc import Callable
from contextlib import suppress
from threading import Thread

import uvicorn

from domain_cbir import CbirError, Collection
from domain_cbir.web.app import create_app
from domain_cbir.web.site import Site
from domain_cbir.web.workbench import Workbench


def serve(collection: Collection, site: Site, announce: Callable[[str, int, Workbench], None]) -> None:
    """`announce` is given the address to open and the port, once it listens. It takes over the process."""
    _check_certificate(site)
    bench = Workbench(collection, site)
    try:
        with _listening(site) as listener:
            _silence_libraries()
            server = uvicorn.Server(_configuration(bench))
            bench.audit.record(None, site.host, "start")
            Thread(target=_warm_up, args=(collection,), daemon=True).start()
            port = listener.getsockname()[1]
            announce(_address(bench, port), port, bench)
            _run(server, listener)
    finally:
        bench.uploads.close()


def _run(server: uvicorn.Server, listener: socket.socket) -> None:
    """Each way of stopping it, a closed terminal too, ends in order, so that no upload is left."""

    def stop(*_: object) -> None:
        server.should_exit = True

    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) != signal.SIG_IGN:  # as by nohup
            signal.signal(getattr(signal, name), stop)
    server.run([listener])


def _configuration(bench: Workbench) -> uvicorn.Config:
    site = bench.site
    return uvicorn.Config(
        create_app(bench),
        ssl_certfile=site.certificate,
        ssl_keyfile=site.key,
        proxy_headers=bool(site.proxy),
        forwarded_allow_ips=site.proxy or [],
        access_log=False,  # it would hold the token
        log_config=None,
        server_header=False,
        ws="none",
        timeout_graceful_shutdown=5,
    )


def _listening(site: Site) -> socket.socket:
    family = socket.AF_INET6 if ":" in site.host else socket.AF_INET
    *earlier, last = site.ports
    for port in earlier:
        with suppress(OSError):
            return _without_delay(socket.create_server((site.host, port), family=family))
    try:
        return _without_delay(socket.create_server((site.host, last), family=family))
    except OSError as error:
        cause = "another program uses that port" if error.errno == errno.EADDRINUSE else error.strerror
        raise CbirError(f"Cannot listen on {site.host}:{last}: {cause}. Change --port or --host.") from error


def _without_delay(listener: socket.socket) -> socket.socket:
    """Or each answer's body would wait 40 ms behind its headers."""
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _check_certificate(site: Site) -> None:
    try:
        if site.certificate:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(site.certificate, site.key, password="")
    except OSError as error:
        raise CbirError(
            f"The certificate {site.certificate} cannot be used ({error.strerror}). "
            "Give it and its --key as PEM files, with no passphrase."
        ) from error


def _silence_libraries() -> None:
    """Decoders warn and log with values from a file, which may be a patient's name.

    Each decoding hushes them and then restores what it found. Among threads that is safe only if what it
    finds is silence.
    """
    logging.disable()
    warnings.simplefilter("ignore")


def _warm_up(collection: Collection) -> None:
    """Loads the kernels and the scan while the user is still opening the page."""
    with suppress(CbirError):
        for item in collection.page(limit=1).items:
            collection.search(item.id or 0, 1)


def _address(bench: Workbench, port: int) -> str:
    site, token = bench.site, bench.access.token
    host = f"[{site.host}]" if ":" in site.host else site.host
    root = (site.url or f"{'https' if site.has_tls else 'http'}://{host}:{port}").rstrip("/")
    return f"{root}/login?token={token}" if token else f"{root}/"
