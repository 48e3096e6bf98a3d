"""Nested parquet columns."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import evalkit as ek
from evalkit.data.cases import read_cases

ORDERS = pa.list_(pa.struct({"sizes": pa.map_(pa.string(), pa.int64()), "note": pa.string()}))


def write(sizes):
    orders = pa.array([[{"sizes": sizes, "note": None}], None], ORDERS)
    pq.write_table(pa.table({"input": ["a", "b"], "orders": orders}), "cases.parquet")
    return "cases.parquet"


def test_a_map_inside_a_list_is_read_as_an_object_without_its_nulls():
    cases = read_cases(write([("pan", 28), ("pot", None)]))
    assert [case["orders"] for case in cases] == [[{"sizes": {"pan": 28}}], None]


def test_a_map_with_a_repeated_key_is_refused():
    with pytest.raises(ek.EvalkitError, match="same key twice"):
        read_cases(write([("pan", 28), ("pan", 24)]))


@pytest.mark.parametrize("nested", [False, True])
def test_a_small_file_that_repeats_a_long_text_is_refused(nested):
    texts = pa.DictionaryArray.from_arrays([0] * 3000, ["x" * 1_000_000])
    column = pa.ListArray.from_arrays(range(3001), texts) if nested else texts
    pq.write_table(pa.table({"input": column}), "cases.parquet", store_schema=False, write_statistics=False)
    with pytest.raises(ek.EvalkitError, match=r"over the limit of .* 2 GB"):
        read_cases("cases.parquet")
