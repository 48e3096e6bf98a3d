"""How many of promptfoo's example configs import whole, and how many load. Calls no model.

Usage: python benchmarks/promptfoo_examples.py FOLDER, such as `examples` in a clone of promptfoo's repository.
"""

import contextlib
import io
import sys
import tempfile
from pathlib import Path

import evalkit as ek
from evalkit.workflows.promptfoo.importer import import_promptfoo


def main(folder: Path) -> None:
    configs = sorted(folder.rglob("promptfooconfig*.yaml"))
    whole = loaded = 0
    for config in configs:
        with tempfile.TemporaryDirectory() as out, contextlib.redirect_stderr(io.StringIO()):
            try:
                imported = import_promptfoo(config, out)
                ek.Suite.from_yaml(imported.suite).estimate()
            except ek.EvalkitError as error:
                print(f"{config.relative_to(folder)}: does not load: {error}")
                continue
        loaded += 1
        whole += not imported.lost
        print(f"{config.relative_to(folder)}: {' '.join(imported.lost) or 'whole'}")
    print(f"Of {len(configs)} configs, {loaded} load and {whole} import whole.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
