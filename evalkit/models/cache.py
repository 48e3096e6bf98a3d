"""One SQLite file of JSON: paid replies, today's spend, and notes that must outlive a process."""

import json
import sqlite3
import time
import uuid
import zlib
from collections.abc import Callable
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from evalkit.core.errors import EvalkitError
from evalkit.core.text import notify, to_json
from evalkit.core.thinking import without_thinking
from evalkit.models.replies import flaw
from evalkit.models.request import Reply

T = TypeVar("T")
FORMAT = 1
BATCH_NOTE = "batch:"  # How the name of a batch order's note starts.
CLAIM_NOTE = "asking:"  # With a cache key, the name of a note that holds the run which is asking.
_CHECKSUM = ', "crc32": '
_TABLES = f"""
    CREATE TABLE IF NOT EXISTS replies (key TEXT PRIMARY KEY, reply TEXT NOT NULL, owed INTEGER NOT NULL);
    CREATE TABLE IF NOT EXISTS spend (day TEXT, run TEXT, spent REAL, held REAL, at REAL, PRIMARY KEY (day, run));
    CREATE TABLE IF NOT EXISTS notes (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
    PRAGMA user_version = {FORMAT};
"""
_SPEND = """INSERT INTO spend VALUES (:day, :run, :spent, :held, :now)
    ON CONFLICT (day, run) DO UPDATE SET spent = spent + :spent, held = :held, at = :now"""
_COMMITTED = """SELECT TOTAL(spent) + TOTAL(held * (run != :run)) FROM spend WHERE day = :day"""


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
    """With `reuse` off, the replies of earlier commands are not read, and new ones replace them.

    In a run that uses a batch, every reply is `owed` until a stored run has shown it as billed, as several
    commands may pass between its arrival and the end of that run.
    """

    def __init__(self, path: Path, reuse: bool = True) -> None:
        self.path = path
        self.reuse = reuse
        self.run = uuid.uuid4().hex
        self._written: set[str] = set()  # With `reuse` off, the keys of this command's own replies.
        self._claimed: set[str] = set()  # The keys that this run is asking for.
        self._warned_of_damage = False
        self._db: sqlite3.Connection | None = None
        self._unwritten: dict[str, Any] | None = None  # Spend that the next transaction will write.
        self._new_replies: list[tuple[str, str, bool]] = []  # And rows of replies.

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

    def _transact(self, work: Callable[[sqlite3.Connection], T], after_repair: bool = False) -> T:
        try:
            with self._db or self._connect() as db:
                if self._unwritten:
                    db.execute(_SPEND, self._unwritten)
                for row in self._new_replies:
                    db.execute("REPLACE INTO replies VALUES (?, ?, ?)", row)
                    db.execute("DELETE FROM notes WHERE name = ?", (CLAIM_NOTE + row[0],))
                result = work(db)
            self._unwritten, self._new_replies = None, []
            return result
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
        return self._transact(work, after_repair=True)

    def _one(self, query: str, *values: Any) -> Any:
        return self._transact(lambda db: db.execute(query, values).fetchone())

    def flush(self) -> None:
        if self._unwritten or self._new_replies:
            self._transact(lambda _: None)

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
        row = self._one("SELECT CAST(reply AS BLOB), owed FROM replies WHERE key = ?", key)
        if row is None:
            return None
        stored, owed = row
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
        """The next transaction writes it, and ends the claim to its key. `flush` makes sure that there is one."""
        self._new_replies.append((key, _pack(reply), owed))
        self._claimed.discard(key)
        if not self.reuse:
            self._written.add(key)

    def mark_billed(self, keys: set[str]) -> None:
        rows = [(key,) for key in keys]
        self._transact(lambda db: db.executemany("UPDATE replies SET owed = 0 WHERE key = ?", rows))

    def note(self, name: str) -> Any:
        row = self._one("SELECT CAST(value AS BLOB) FROM notes WHERE name = ?", name)
        return row and self._read_note(name, row[0])

    def notes(self, prefix: str) -> dict[str, Any]:
        query = "SELECT name, CAST(value AS BLOB) FROM notes WHERE substr(name, 1, ?) = ?"
        rows = self._transact(lambda db: db.execute(query, (len(prefix), prefix)).fetchall())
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
            self._one("DELETE FROM notes WHERE name = ?", name)
        else:
            self._one("REPLACE INTO notes VALUES (?, ?)", name, to_json(value))

    def claim(self, key: str) -> bool:
        """Note that this run is asking for the reply, until `put` or `release`. False if another run is."""
        query, note = "INSERT OR IGNORE INTO notes VALUES (?, ?)", (CLAIM_NOTE + key, to_json(self.run))
        if self._transact(lambda db: db.execute(query, note).rowcount):
            self._claimed.add(key)
        return key in self._claimed

    def release(self, key: str) -> None:
        if key in self._claimed:
            self._claimed.remove(key)
            self.drop_note(CLAIM_NOTE + key, self.run)

    def drop_note(self, name: str, value: Any) -> None:
        """Remove the note, unless its value has changed."""
        self._one("DELETE FROM notes WHERE name = ? AND value = ?", name, to_json(value))

    def spent_today(self) -> float:
        return float(self._one("SELECT TOTAL(spent) FROM spend WHERE day = ?", str(date.today()))[0])

    def committed_today(self) -> float:
        """What all runs have spent, and the others hold."""
        return float(self._transact(lambda db: db.execute(_COMMITTED, self._spend(0, 0)).fetchone())[0])

    def other_holders(self) -> list[str]:
        query = "SELECT run FROM spend WHERE day = :day AND run != :run AND held > 0"
        return [run for (run,) in self._transact(lambda db: db.execute(query, self._spend(0, 0)).fetchall())]

    def close_account(self, run: str, spent: float) -> bool:
        """Give back what a dead run held, and add its last spend. False if another run has just done so."""
        query = "UPDATE spend SET spent = spent + :spent, held = 0 WHERE day = :day AND run = :run AND held > 0"
        return self._transact(lambda db: db.execute(query, self._spend(spent, 0) | {"run": run}).rowcount > 0)

    def _spend(self, spent: float, held: float) -> dict[str, Any]:
        return {"day": str(date.today()), "run": self.run, "spent": spent, "held": held, "now": time.time()}

    def pay(self, spent: float, held: float) -> None:
        """Add to this run's spend, and set what it holds. It is committed with the reply that it paid for."""
        unwritten = self._unwritten["spent"] if self._unwritten else 0
        self._unwritten = self._spend(spent + unwritten, held)

    def hold(self, held: float, daily_cap: float | None = None) -> bool:
        """Set what this run holds, unless that would take the day past `daily_cap`."""
        values = self._spend(0, held)

        def work(db: sqlite3.Connection) -> bool:
            if daily_cap is not None:
                if not db.in_transaction:
                    db.execute("BEGIN IMMEDIATE")
                committed = db.execute(_COMMITTED, values).fetchone()[0]
                if committed + held > daily_cap:
                    return False
            db.execute(_SPEND, values)
            return True

        return self._transact(work)
