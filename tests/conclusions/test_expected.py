"""Inputs that once led to a wrong conclusion, against the right answers that come with them."""

import json
import os
import re
from pathlib import Path

import pytest

EXPECTED = Path(os.path.abspath(__file__)).parents[3] / "shared/conclusions/expected.json"
CASES = json.loads(EXPECTED.read_text()) if EXPECTED.exists() else {"expected.json": {}}


def at(value, path):
    """Follow keys, with [N], [*] or [key=value] for lists."""
    if not path:
        return value
    key, index, rest = re.fullmatch(r"(?:(\w+)|\[([^\]]*)\])\.?(.*)", path).groups()
    if key:
        return at(value[key], rest)
    if index == "*":
        return [at(item, rest) for item in value]
    if index.isdigit():
        return at(value[int(index)], rest)
    field, wanted = index.split("=", 1)
    (item,) = (item for item in value if str(item[field]) == wanted)
    return at(item, rest)


def holds(check, output):
    if "any_of" in check:
        return any(holds(each, output) for each in check["any_of"])
    found = at(output, check["path"])
    tests = {
        "equals": lambda wanted: found == pytest.approx(wanted, abs=check.get("within", 0)),
        "one_of": lambda wanted: found in wanted,
        "at_most": lambda wanted: found <= wanted,
        "length": lambda wanted: len(found) == wanted,
        "min_length": lambda wanted: len(found) >= wanted,
        "sorted_equals": lambda wanted: sorted(found) == wanted,
        "any_matches": lambda wanted: any(re.search(wanted, text) for text in found),
        "none_matches": lambda wanted: not any(re.search(wanted, text) for text in found),
    }
    (name,) = check.keys() - {"path", "within"}
    return tests[name](check[name])


@pytest.mark.parametrize("name", CASES)
def test_the_conclusion_is_right(shared, cli, name):
    done = cli(*CASES[name]["command"], cwd=shared / "conclusions")
    assert done.stdout, done.stderr
    output = json.loads(done.stdout)
    for check in CASES[name]["checks"]:
        assert holds(check, output), (check, at(output, check.get("path", "warnings")))
