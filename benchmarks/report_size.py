"""The report's size, and how soon its list of cases can be used, in headless Chromium.

Run: python benchmarks/report_size.py
"""

import random
import sys
import tempfile
import time
from pathlib import Path

import evalkit as ek

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from browser import chromium, opened


def judge(case, output):
    return hash(output) % 11, output[200:350][::-1]


def report(count, folder):
    """Two variants with 400-character answers, and a 150-character reason for each score."""
    lots = random.Random(0)

    def text(size):
        return "".join(lots.choices("abcdefghijklmnopqrst    ", k=size))

    cases = [
        {"case_id": f"c{n}", "input": text(120), "category": f"kind {n % 8}", "a": text(400), "b": text(400)}
        for n in range(count)
    ]
    suite = ek.Suite(cases=cases, variants={v: ek.Column(column=v) for v in "ab"}, scorers={"quality": judge})
    return suite.run(out=folder / str(count), cache=folder / "cache.db").folder / "report.html"


def main():
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        first = None
        for count in (50, 10_000):
            path, times = report(count, Path(folder)), []
            for _ in range(3):
                start = time.perf_counter()
                with opened(path, f"#case=c{count - 1}", browser) as page:
                    page.wait_for_selector(f"[data-case=c{count - 1}] .answer")
                    page.get_by_role("link", name="Clear").click()
                    page.wait_for_selector("#case-pager:not([hidden])")
                    times.append(time.perf_counter() - start)
                    whole = "are cut" not in page.locator("#case-status").inner_text()
            took = sorted(times)[1]
            first = first or took
            size = path.stat().st_size / 1e6
            print(f"{count:>6,} cases: {size:.1f} MB, usable in {took:.2f} s ({took / first:.1f}x), whole: {whole}")


if __name__ == "__main__":
    main()
