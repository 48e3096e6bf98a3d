"""One SQLite file of JSON: paid replies, today's spend, and notes that must outlive a process."""

import json
import sqlite3
import time
import uuid
import zlib
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple

from evalkit.core.errors import EvalkitError
from evalkit.core.text import notify, to_json
from evalkit.core.thinking import without_thinking
from evalkit.models.replies import flaw
from evalkit.models.request import Reply

FORMAT = 1
BATCH_NOTE = "batch:"  # How the name of a batch order's note starts.
_CHECKSUM = ', "crc32": '
_TABLES = f"""
    CREATE TABLE IF NOT EXISTS replies (key TEXT PRIMARY KEY, reply TEXT NOT NULL, owed INTEGER NOT NULL);
    CREATE TABLE IF NOT EXISTS spend (day TEXT, run TEXT, spent REAL, held REAL, at REAL, PRIMARY KEY (day, run));
    CREATE TABLE IF NOT EXISTS notes (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
    PRAGMA user_version = {FORMAT};
"""
_PAY = "INSERT INTO spend VALUES (?, ?, ?, 0, ?) ON CONFLICT (day, run) DO UPDATE SET spent = spent + excluded.spent"


class Cached(NamedTuple):
    reply: Reply
    owed: bool  # No stored run has shown it as billed yet.


def _pack(reply: Reply) -> str:
    """The reply as a JSON object, whose last key is a checksum of all the text before it."""
    fields = to_json(reply.to_stored()).removesuffix("}")
    return f"{fields}{_CHECKSUM}{zlib.crc32(fields.encode())}}}"


def _unpack(row: bytes) -> Reply:
    """Raises if the row is damaged. Older releases stored no checksum, and left a model's thinking in its text."""
    stored = json.loads(row.decode())
    if "crc32" in stored and zlib.crc32(row.rpartition(_CHECKSUM.encode())[0]) != stored["crc32"]:
        raise ValueError("the checksum differs")
    reply = Reply.from_stored(stored)
    numbers = [reply.cost_usd, reply.latency_s, *(reply.usage or ())]
    if flaw(reply) or not all(isinstance(number, int | float | None) for number in numbers):
        raise ValueError("a field is not of its kind")
    reply.text = without_thinking(reply.text)
    return reply


class Cache:
    """With `reuse` off, the replies of earlier commands are not read, and new ones replace them."""

    def __init__(self, path: Path, reuse: bool = True) -> None:
        self.path = path
        self.reuse = reuse
        self.run = uuid.uuid4().hex
        self._written: set[str] = set()  # With `reuse` off, the keys of this command's own replies.
        self._warned_of_damage = False
        self._db: sqlite3.Connection | None = None
        self._queued: list[tuple[str, tuple[Any, ...]]] = []

    def _connect(self) -> sqlite3.Connection:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._db = db = sqlite3.connect(self.path, timeout=60, check_same_thread=False)
        version = db.execute("PRAGMA user_version").fetchone()[0]
        if version > FORMAT:
            raise EvalkitError(f"the cache {self.path} was written by a newer evalkit. Upgrade it.")
        for _ in range(100):  # This statement ignores the timeout, so it is retried when two runs start together.
            try:
                db.execute("PRAGMA journal_mode = WAL")
                break
            except sqlite3.OperationalError as error:
                if error.sqlite_errorname != "SQLITE_BUSY":
                    raise
                time.sleep(0.05)
        db.execute("PRAGMA synchronous = NORMAL")  # A commit survives a kill, and waits for no disk flush.
        db.execute("PRAGMA wal_autocheckpoint = 8000")  # Pages. A checkpoint does wait for the disk.
        if version < FORMAT:
            db.executescript(f"BEGIN IMMEDIATE; {_TABLES} COMMIT;")
        return db

    def execute(self, query: str, *values: Any, after_repair: bool = False) -> list[Any]:
        """The query's rows. What has been queued is written first, in the same transaction."""
        try:
            with self._db or self._connect() as db:
                for statement in self._queued:
                    db.execute(*statement)
                rows = db.execute(query, values).fetchall()
            self._queued.clear()
            return rows
        except (sqlite3.Error, OSError) as error:
            damaged = getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB"))
            if after_repair or not damaged:
                raise EvalkitError(
                    f"cannot use the cache {self.path}: {error}. Free some disk space or check the path, "
                    "then run again; the replies that it holds are kept."
                ) from None
        self._disconnect()
        aside = self.path.replace(f"{self.path}.damaged")
        for suffix in ("-wal", "-shm"):
            Path(f"{self.path}{suffix}").unlink(missing_ok=True)
        notify(f"Warning: the cache is damaged and was moved to {aside}. Its replies will be fetched again.")
        return self.execute(query, *values, after_repair=True)

    def change(self, query: str, *values: Any) -> bool:
        """Whether the statement changed a row."""
        self.queue(query, *values)
        return bool(self.execute("SELECT changes()")[0][0])

    def queue(self, query: str, *values: Any) -> None:
        """The next transaction writes this. `flush` makes sure that there is one."""
        self._queued.append((query, values))

    def flush(self) -> None:
        if self._queued:
            self.execute("SELECT 1")

    def close(self) -> None:
        try:
            self.flush()
        finally:
            self._disconnect()

    def _disconnect(self) -> None:
        if self._db is not None:
            self._db.close()
            self._db = None

    def get(self, key: str) -> Cached | None:
        rows = self.execute("SELECT CAST(reply AS BLOB), owed FROM replies WHERE key = ?", key)
        if not rows:
            return None
        [(stored, owed)] = rows
        if not (self.reuse or owed or key in self._written):
            return None
        try:
            return Cached(_unpack(stored), bool(owed))
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
            if not self._warned_of_damage:
                notify(f"Warning: the cache {self.path} holds a damaged reply. Each such reply is fetched again.")
            self._warned_of_damage = True
            return None

    def put(self, key: str, reply: Reply, owed: bool = False) -> None:
        self.queue("REPLACE INTO replies VALUES (?, ?, ?)", key, _pack(reply), owed)
        if not self.reuse:
            self._written.add(key)

    def note(self, name: str) -> Any:
        rows = self.execute("SELECT name, CAST(value AS BLOB) FROM notes WHERE name = ?", name)
        return self._read_note(*rows[0]) if rows else None

    def notes(self, prefix: str) -> dict[str, Any]:
        query = "SELECT name, CAST(value AS BLOB) FROM notes WHERE substr(name, 1, ?) = ?"
        rows = self.execute(query, len(prefix), prefix)
        return {name: note for name, stored in rows if (note := self._read_note(name, stored)) is not None}

    def _read_note(self, name: str, stored: bytes) -> Any:
        """The note's value. A damaged note is removed, or it would stop every later run."""
        try:
            return json.loads(stored.decode())
        except ValueError:
            self.set_note(name, None)
            loss = " A batch that it recorded is ordered again." if name.startswith(BATCH_NOTE) else ""
            notify(f"Warning: the cache {self.path} held a damaged note, which was removed.{loss}")
            return None

    def set_note(self, name: str, value: Any) -> None:
        if value is None:
            self.execute("DELETE FROM notes WHERE name = ?", name)
        else:
            self.execute("REPLACE INTO notes VALUES (?, ?)", name, to_json(value))

    def pay(self, usd: float) -> None:
        """Add to today's spend. It is committed with the reply that it paid for."""
        self.queue(_PAY, today(), self.run, usd, time.time())

    def spent_today(self) -> float:
        return float(self.execute("SELECT TOTAL(spent) FROM spend WHERE day = ?", today())[0][0])


def today() -> str:
    return str(date.today())
