"""What the server adds to a query, and whether it answers during `index`: `python -m workflows.serving`."""

import http.client
import json
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any
from urllib.parse import urlsplit

import numpy as np
import typer
from PIL import Image

from domain_cbir import CbirError, Collection
from workflows.common.running import WorkFolder, run, working_in
from workflows.common.tables import print_table
from workflows.inputs.synthetic import synthetic_collection
from workflows.measuring.timing import median_seconds, seconds_of

COMMAND = sys.executable, "-m", "domain_cbir"
HITS = 10


@dataclass(frozen=True)
class Server:
    host: str
    token: str

    def ask(self, path: str, body: object = None) -> Any:
        """On a new connection each time, as a plain script would."""
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        with closing(http.client.HTTPConnection(self.host, timeout=600)) as connection:
            connection.request("POST" if body else "GET", path, json.dumps(body) if body else None, headers)
            response = connection.getresponse()
            answer = response.read()
        if response.status != 200:
            raise CbirError(f"{path} answered {response.status}: {answer.decode()}")
        return json.loads(answer) if path.startswith("/api") else answer

    def search(self, item: int) -> list[int]:
        return [hit["id"] for hit in self.ask("/api/search", {"item": item, "k": HITS})["hits"]]


def serving(
    items: Annotated[int, typer.Option(min=20, help="Synthetic photos in the collection.")] = 100_000,
    clients: Annotated[int, typer.Option(min=1, help="That query during `index`.")] = 20,
    added: Annotated[int, typer.Option(min=5, help="Photos that `index` adds meanwhile.")] = 2000,
    db: Annotated[
        Path | None, typer.Option(exists=True, help="A spare collection of photos to use. It is added to.")
    ] = None,
    work: WorkFolder = None,
) -> None:
    """Time a query by item through the server and in Python, then query from many clients during `index`."""
    with working_in(work) as folder:
        if db:
            collection = Collection.open(db, "photo")
        else:
            collection = synthetic_collection(folder / f"serving-{items}", items, "default")
        with served(collection) as server:
            _compare(collection, server)
            _during_index(collection, server, clients, added)


@contextmanager
def served(collection: Collection) -> Iterator[Server]:
    command = [*COMMAND, "serve", str(collection.path), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            address = urlsplit(process.stdout.readline().strip() if process.stdout else "")
            if not address.query:
                raise CbirError("`serve` printed no token. Use a collection without named users.")
            yield Server(address.netloc, address.query.removeprefix("token="))
        finally:
            process.terminate()


def _compare(collection: Collection, server: Server) -> None:
    page = collection.page(limit=30)
    ids = [item.id or 0 for item in page.items]
    if server.search(ids[0]) != [hit.id for hit in collection.search(ids[0], HITS)[0].hits]:
        raise CbirError("The server and the Python API gave different hits. Please report this.")
    here, there = cycle(ids), cycle(ids)
    direct, through, listing, browsing = median_seconds(
        lambda: collection.search(next(here), HITS),
        lambda: server.search(next(there)),
        lambda: server.ask(f"/api/items?offset={page.total // 2}"),
        lambda: server.ask("/"),
    )
    headers = "items", "query in Python", "through the server", "ratio", "50 items listed", "first page"
    times = [f"{1000 * seconds:.1f} ms" for seconds in (direct, through, listing, browsing)]
    print_table(headers, [(f"{page.total:,}", *times[:2], f"{through / direct:.2f}", *times[2:])])


def _during_index(collection: Collection, server: Server, clients: int, added: int) -> None:
    before = collection.page(limit=clients)
    with TemporaryDirectory() as folder:
        _write_new_photos(Path(folder), added)
        command = [*COMMAND, "index", str(collection.path), folder]
        with (
            subprocess.Popen(command, stdout=subprocess.DEVNULL) as index,
            ThreadPoolExecutor(clients) as pool,
        ):
            outcomes = list(pool.map(lambda item: _client(server, item.id or 0, index), before.items))
    seconds = [one for times, _ in outcomes for one in times]
    errors = [one for _, failures in outcomes for one in failures]
    growth = server.ask("/api/items?limit=1")["total"] - before.total
    row = len(outcomes), f"{growth:,}", f"{len(seconds):,}", len(errors), f"{np.median(seconds):.2f} s"
    headers = "clients", "items added", "queries", "errors", "median", "slowest"
    print_table(headers, [(*row, f"{max(seconds):.1f} s")])
    if errors or index.returncode:
        raise CbirError(errors[0] if errors else "`index` failed.")


def _client(server: Server, item: int, index: subprocess.Popen[bytes]) -> tuple[list[float], list[str]]:
    """Queries without a pause, and once more after `index` has ended."""
    seconds, errors, is_last = [], [], False
    while not is_last:
        is_last = index.poll() is not None
        try:
            seconds.append(seconds_of(lambda: server.search(item)))
        except (CbirError, OSError) as error:
            errors.append(str(error))
            time.sleep(0.1)
    return seconds, errors


def _write_new_photos(folder: Path, count: int) -> None:
    random = np.random.default_rng()  # unseeded, or a second run would add nothing
    for number in range(count):
        Image.fromarray(random.integers(256, size=(8, 8, 3), dtype=np.uint8)).save(folder / f"{number}.png")


if __name__ == "__main__":
    run(serving)
