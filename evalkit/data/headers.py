"""Which header means what, in every kind of table that users bring. To understand another header, add it here."""

import functools
import re
from collections.abc import Iterable, Mapping, Sequence

from evalkit.core.errors import EvalkitError
from evalkit.core.text import fold

# For each role, groups of names, the likeliest group first. Spaces separate the names of a group.
Names = Mapping[str, Sequence[str]]

# These play their part in any dataset.
USUAL_HEADERS = {
    "case_id": ("id",),
    "input": ("question", "query", "prompt", "user_input", "messages"),
    "context": ("contexts", "passages", "retrieved_contexts", "retrieval_context"),
    "expected": ("answer", "ideal", "reference", "expected_answer", "expected_output", "ground_truth"),
}
OWN_COLUMNS = ("critical", "files", "turns", "tool_results")  # evalkit reads these itself.

# A part's own name, then its usual headers, then what other tools call it.
CASES: Names = {
    "case_id": ("case_id", *USUAL_HEADERS["case_id"], "example_id request_id dataset_record_id name"),
    "input": ("input", *USUAL_HEADERS["input"], "inputs request"),
    "context": ("context", *USUAL_HEADERS["context"], "reference_contexts ground_truth_context retrieved_context"),
    "expected": (
        "expected",
        *USUAL_HEADERS["expected"],
        "target ground_truths expected_outcome reference_output reference_outputs expected_response targets",
        "correct_answer correct_label reference_answer expected_answers expected_result reference_answers",
        "gold_answer golden_answer ideal_answer ideal_response ground_truth_answer",
    ),
    "facts": ("expected_facts",),  # A list that is the expected answer as a whole, where others hold alternatives.
    "rows": ("eval_sample item vars",),  # An object that holds the whole row.
    "expectations": ("expectations",),  # An object that holds the expected answer among other things.
    "outputs": ("outputs output",),  # An object that may be the expected answer.
    # The outputs beside one of these are a model's: it is LangSmith's table of results, or MLflow's of traces.
    "marks_results": ("execution_time reference_output reference_outputs trace trace_id assessments",),
    "marks_examples": ("metadata dataset_id example_id",),  # LangSmith saves these with a dataset.
    # These are too vague for a column, but clear inside an object.
    "input_members": ("text message user_message",),
    "expected_members": ("output outputs response result text content message messages",),
    "passage_members": ("page_content content",),
    # These cannot be the expected answer.
    "bookkeeping": (
        "category topic language difficulty description column_1 sandbox setup choices tags status",
        "synthesizer_name evolution_type question_type episode_done persona_name query_style query_length",
        "actual_output source_file token_cost input_token_count output_token_count input_tokens output_tokens",
        "dataset_id dataset_name created created_at modified_at updated_at",
        "source_run_id source_trace_id source_observation_id _xact_id _pagination_key project_id span_id",
        "root_span_id is_root",
    ),
}

SCORES: Names = {
    "case_id": ("case_id", "id case test_id item_id example_id sample_id question_id"),
    "variant": ("variant", "variant_name version prompt_version prompt_name prompt_id arm", "model system prompt"),
    "score": ("score", "label human human_score human_label rating grade", "value result pass passed correct success"),
    "scorer": ("scorer", "metric criterion"),
    "repeat": ("repeat", "repetition trial epoch"),
}

VERDICTS = "verdict pass passed pass/fail pass_fail pass_or_fail"
_COMMENTS = "comment comments note notes why feedback critique remark remarks explanation rationale reason"
LABELS: Names = {
    **SCORES,
    # In a table that holds both, `score` is the judge's and not the label.
    "score": (
        "human_score human_label human_rating human_grade human reviewer_score my_score my_label",
        "score",
        "label rating grade",
        VERDICTS,
    ),
    "comment": [f"{who}{word}" for who in ("human_", "reviewer_", "my_", "") for word in _COMMENTS.split()],
    "output": ("output", "response"),
    "rater": ("rater", "rater_id annotator annotator_id labeller labeler reviewer labelled_by labeled_by"),
    "scale": ("scale",),
    "output_hash": ("output_hash",),
}

# Labelled answers that a judge is shown.
EXAMPLES: Names = {
    "case_id": ("case_id id case",),
    "input": ("input question",),
    "context": ("context",),
    "expected": ("expected",),
    "output": ("output response answer",),
    "score": LABELS["score"],
    "comment": LABELS["comment"],
    "criterion": ("criterion scorer",),
}

LOGS: Names = {
    "request": (
        "messages request proxy_server_request request_body body input inputs kwargs contents",
        "conversation conversations question query user_input user_message prompt text message utterance content",
    ),
    "reply": ("response response_body output outputs choices completion answer reply logged_output assistant",),
}

_HINT = re.compile(r"(?<=.)_?\((optional|y/n|yes/no|pass/fail)\)")


def _without_hint(header: str) -> str:
    return _HINT.sub("", re.sub("_?/_?", "/", fold(header)))


def plain_header(header: str) -> str:
    """One form for `v2 label` and `V2 (label):`, without a hint such as `(optional)`. Its words stay apart."""
    return re.sub(r"[_()\[\]:?]+", "_", _without_hint(header)).strip("_'")


@functools.lru_cache(maxsize=4096)
def spelling(header: str) -> str:
    """The form in which headers are compared: the same for `expectedOutput` and `Expected Output (optional):`."""
    name = re.sub(r"_?[()\[\]:?]", "", _without_hint(header))
    return re.sub(r"(?<=[^_])_+(?=[^_])", "", name)  # `__expected` and `input_` are names of their own.


def names_in(table: Names, *roles: str) -> list[str]:
    """The names of those roles, or of all, the likeliest first."""
    return [name for role in roles or table for group in table[role] for name in group.split()]


def ranked_headers(names: Iterable[str], headers: Iterable[str]) -> list[str]:
    """The headers that are one of the names, in the order of the names."""
    ranks = {name: rank for rank, name in enumerate(dict.fromkeys(map(spelling, names)))}
    found = [header for header in headers if spelling(header) in ranks]
    return sorted(found, key=lambda header: ranks[spelling(header)])


def matching_headers(groups: Sequence[str], headers: Iterable[str]) -> list[str]:
    """The headers that the likeliest group with any match names."""
    headers = list(headers)
    return next(filter(None, (ranked_headers(group.split(), headers) for group in groups)), [])


def find_columns(table: Names, headers: Iterable[str], roles: Iterable[str] | None = None) -> dict[str, str]:
    """The header of each role that has one. Two that are as likely as each other are refused."""
    headers, columns = list(headers), {}
    for role in table if roles is None else roles:
        matches = matching_headers(table[role], headers)
        if len(matches) > 1:
            raise EvalkitError(f"both '{matches[0]}' and '{matches[1]}' could be the {role}. Rename one '{role}'.")
        if matches:
            columns[role] = matches[0]
    return columns


def is_named(header: str, *roles: str) -> bool:
    """Whether a dataset's header is a name of one of those roles in `CASES`."""
    return spelling(header) in case_spellings(*roles)


@functools.cache
def case_spellings(*roles: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(spelling, names_in(CASES, *roles))))
