"""Serves each collection named, and fetches every kind of page and every static file. Any refusal raises."""

import html
import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from urllib.parse import urljoin
from urllib.request import ProxyHandler, Request, build_opener

STATIC = Path(__file__).parents[1] / "domain_cbir/web/static"
PAGES = {"/items/N", "/api/items/N/frames/N?side=N", "/runs/N/charts/N", "/api/openapi.json"}
COTTON_PAGES = {"/samples/N", "/api/report?format=html", "/api/report?format=xlsx"}


def visit(db: str) -> None:
    command = ["domain-cbir", "serve", db, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            kinds = browse(*server.stdout.readline().strip().split("/login?token="))
        finally:
            server.terminate()
    if missed := (PAGES | COTTON_PAGES if "cotton" in db else PAGES) - kinds:
        sys.exit(f"{db}: no link led to {sorted(missed)}")
    print(f"{db}: {len(kinds)} kinds of address were served.")


def browse(root: str, token: str) -> set[str]:
    def fetch(path: str, json: bytes | None = None) -> bytes:
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        with build_opener(ProxyHandler({})).open(Request(root + path, json, headers), timeout=300) as answer:
            return answer.read()

    for file in STATIC.iterdir():
        assert fetch(f"/static/{file.name}") == file.read_bytes(), file.name
    assert b"Why it matched" in fetch("/hits", b'{"item": 1}')
    return followed(["/", "/login"], fetch)


def followed(paths: list[str], fetch: Callable[[str], bytes]) -> set[str]:
    """Follows the links within the site. Addresses that differ only in their numbers are of one kind."""
    kinds = set()
    while paths:
        path = paths.pop()
        if (kind := re.sub(r"\d+", "N", path)) not in kinds:
            kinds.add(kind)
            links = re.findall(rb'(?:href|src)="([/?][^"#]*)', fetch(path))
            paths += [urljoin(path, html.unescape(link.decode())) for link in links]
    return kinds


for name in sys.argv[1:]:
    visit(name)
