"""What other tools call the parts of a case. To read another tool's files, add a line to `TOOLS`."""

import functools
import re
from typing import NamedTuple

from evalkit.core.text import fold

# These headers play their part in any dataset.
USUAL_HEADERS = {
    "case_id": ("id",),
    "input": ("question", "query", "prompt", "user_input", "messages"),
    "context": ("contexts", "passages", "retrieved_contexts", "retrieval_context"),
    "expected": ("answer", "ideal", "reference", "expected_answer", "expected_output", "ground_truth"),
}


class Tool(NamedTuple):
    """The names that a tool uses besides the usual headers, separated by spaces."""

    case_id: str = ""
    input: str = ""
    context: str = ""
    expected: str = ""
    facts: str = ""  # A list that is the expected answer as a whole, where other lists hold alternatives.
    rows: str = ""  # An object that holds the whole row.
    expectations: str = ""  # An object that holds the expected answer among other things.
    outputs: str = ""  # An object that is the expected answer, where the input is an object too.
    marks_results: str = ""  # Only a table of results has this column, so the outputs beside it are a model's.
    input_members: str = ""  # Names that are too vague for a column, but clear inside the input.
    expected_members: str = ""
    passage_members: str = ""  # The text of a passage that is an object.
    joins_with_bars: str = ""  # In a file with all these columns, bars separate the context's passages.
    logs_answer_beside: str = ""  # Beside this column, the tool's `answer` is a model's reply.
    bookkeeping: str = ""  # Columns that cannot be the expected answer.


TOOLS = {
    "Inspect": Tool(expected="target", bookkeeping="sandbox setup choices"),
    "Ragas": Tool(
        context="reference_contexts ground_truth_context",
        expected="ground_truths",
        rows="eval_sample",
        logs_answer_beside="contexts",
        bookkeeping="synthesizer_name evolution_type question_type episode_done persona_name query_style query_length",
    ),
    "DeepEval": Tool(
        expected="expected_outcome",
        joins_with_bars="actual_output expected_output",
        bookkeeping="actual_output source_file token_cost input_token_count output_token_count",
    ),
    "LangSmith": Tool(
        input="inputs",
        expected="reference_output reference_outputs",
        outputs="outputs",
        marks_results="execution_time reference_output reference_outputs",
        input_members="text message user_message",
        expected_members="output outputs response result text content message messages",
        passage_members="page_content",
        bookkeeping="dataset_id created_at modified_at source_run_id",
    ),
    "Langfuse": Tool(bookkeeping="status dataset_name updated_at source_trace_id source_observation_id"),
    "Braintrust": Tool(bookkeeping="tags created _xact_id _pagination_key project_id span_id root_span_id is_root"),
    "Phoenix": Tool(case_id="example_id", outputs="output", bookkeeping="input_tokens output_tokens"),
    "MLflow": Tool(
        case_id="request_id dataset_record_id",
        input="request",
        context="retrieved_context",
        expected="expected_response targets",
        facts="expected_facts",
        expectations="expectations",
        passage_members="content",
    ),
    "pydantic-evals": Tool(case_id="name"),
    "OpenAI evals": Tool(rows="item", expected="correct_answer correct_label reference_answer"),
    "promptfoo": Tool(rows="vars"),
    "spreadsheets": Tool(
        expected="expected_answers expected_result reference_answers gold_answer golden_answer ideal_answer "
        "ideal_response ground_truth_answer",
        bookkeeping="category topic language difficulty description column_1",
    ),
}

# A LangChain message names its speaker in `type`, or is a pair of the speaker and the text.
MESSAGE_ROLES = {
    "human": "user",
    "user": "user",
    "ai": "assistant",
    "assistant": "assistant",
    "system": "system",
    "tool": "tool",
}


@functools.lru_cache(maxsize=4096)
def spelling(name: str) -> str:
    """The same for `expected_output`, `expectedOutput` and `Expected Output`."""
    return re.sub(r"(?<=[^_])_+(?=[^_])", "", fold(name))


def written(field: str) -> list[str]:
    """The names in that field of every tool."""
    return [name for tool in TOOLS.values() for name in getattr(tool, field).split()]


@functools.cache
def spellings(*fields: str) -> tuple[str, ...]:
    """The names in those fields, likeliest first. A part's own name and its usual headers lead."""
    usual = [name for field in fields if field in USUAL_HEADERS for name in (field, *USUAL_HEADERS[field])]
    return tuple(dict.fromkeys(map(spelling, usual + [name for field in fields for name in written(field)])))
