"""What a redacted page may keep of the cases' columns. It keeps only what is known to be safe."""

import re

import pandas as pd

from evalkit.analysis.independence import templated_columns
from evalkit.analysis.slices import Groups, groups
from evalkit.data.storage import RunData

_SORTING_NAME = re.compile(
    r"(category|categories|topic|type|kind|tags?|intent|class|group|segment|slice|split|source|language|lang|locale"
    r"|difficulty|level|priority|severity|tier|channel|domain|region|critical)$",
    re.IGNORECASE,
)
_LONGEST_LABEL = 30
_LARGEST_NUMBER = 100_000  # Larger ones are often accounts or telephones.


def safe_groups(data: RunData) -> Groups:
    """Slices by small numbers, and by the short, shared labels of columns with names such as `category`."""
    cases = data["cases"]
    inputs = templated_columns(data.info.suite, cases.columns)
    safe: Groups = {}
    for name, labels in groups(data).items():
        if name in inputs:
            continue
        if (pd.to_numeric(cases[name].dropna(), errors="coerce").abs() < _LARGEST_NUMBER).all():
            safe[name] = labels
        elif _SORTING_NAME.search(name):
            counts = labels.value_counts()
            hidden = [label for label, count in counts.items() if count < 2 or len(str(label)) > _LONGEST_LABEL]
            kept = [label for label in labels.cat.categories if label not in hidden]
            if kept:
                categories = pd.CategoricalDtype(list(dict.fromkeys([*kept, "(other)"])))
                safe[name] = labels.astype(object).mask(labels.isin(hidden), "(other)").astype(categories)
    return safe
