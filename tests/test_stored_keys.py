"""Pins the names that are stored. Loading ignores an unknown key, so a renamed field would silently get its default.

`stored_keys.json` maps the path of each object to its keys, and the path of each enum to its values. Add a new key to
it. Change or remove one only together with a migration or a format conversion.
"""

import json
from dataclasses import fields
from pathlib import Path

import pytest
from pydantic import TypeAdapter

from cadnode.findings.readings import ImageReading
from cadnode.reader.distortion.svm_cascade import SvmCascade
from cadnode.reader.model.bundle_io import _Manifest
from cadnode.reader.two_stage.description import TwoStageInfo
from cadnode.results.stored_result import StoredResult
from cadnode.store.jobs import Job
from cadnode.store.tables.base import Base
from cadnode.training.recipe import Recipe

EXPECTED_KEYS = json.loads(Path(__file__).with_name("stored_keys.json").read_text())
STORED_TYPES = {
    "instances.reading": ImageReading,
    "reports.result": StoredResult,
    "manifest files": _Manifest,
    "manifest description": TwoStageInfo,
    "recipe": Recipe,
    "job": Job,
}


def join_names(names):
    return " ".join(sorted(names))


def walk_schema(schema, definitions, path):
    """Yields (path, names) for each object and enum in a JSON schema. No class name is part of either."""
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]]
    if names := schema.get("properties") or schema.get("enum"):
        yield path, join_names(names)
    children = [(f"{path}.{key}", child) for key, child in schema.get("properties", {}).items()]
    children += [(path, child) for child in schema.get("anyOf", ())]
    children += [(f"{path}[{index}]", child) for index, child in enumerate(schema.get("prefixItems", ()))]
    for keyword, suffix in (("items", "[]"), ("additionalProperties", ".*"), ("propertyNames", ".<key>")):
        if isinstance(schema.get(keyword), dict):
            children.append((path + suffix, schema[keyword]))
    for child_path, child in children:
        yield from walk_schema(child, definitions, child_path)


def collect_keys(stored_type, mode):
    schema = TypeAdapter(stored_type).json_schema(mode=mode)
    return dict(walk_schema(schema, schema.get("$defs", {}), "$"))


@pytest.mark.parametrize("mode", ["validation", "serialization"])
@pytest.mark.parametrize("name", STORED_TYPES)
def test_json_keys_and_enum_values_are_unchanged(name, mode):
    assert collect_keys(STORED_TYPES[name], mode) == EXPECTED_KEYS[name]


def test_table_and_column_names_are_unchanged():
    columns = {name: join_names(table.columns.keys()) for name, table in Base.metadata.tables.items()}
    assert columns == EXPECTED_KEYS["database"]


@pytest.mark.parametrize(("name", "stored_type"), [("job", Job), ("cascade arrays", SvmCascade)])
def test_fields_that_are_stored_without_aliases_are_unchanged(name, stored_type):
    assert join_names(field.name for field in fields(stored_type)) == EXPECTED_KEYS[name]["$"]
