"""Each case in docs/reference/field-cases.md names tests, and they exist."""

import re
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]


class FieldCases(unittest.TestCase):
    def test_each_case_names_tests_that_exist(self) -> None:
        sources = "".join(path.read_text() for path in (ROOT / "test").rglob("*_test.cc"))
        tests = set(re.findall(r"^TEST(?:_[FP])?\(\w+,\s*(\w+)\)", sources, re.MULTILINE))
        tests |= set(re.findall(r"^class (\w+)", (ROOT / "test/e2e/real_networks.py").read_text(), re.MULTILINE))
        rows = re.findall(r"^\| (?!Situation ).*$", (ROOT / "docs/reference/field-cases.md").read_text(), re.MULTILINE)
        self.assertTrue(rows)
        for row in rows:
            named = set(re.findall(r"`(\w+)`", row.split("|")[-2]))
            self.assertTrue(named, row)
            self.assertEqual(named - tests, set())
