"""The troubleshooting page quotes every error and warning of the plugin, and nothing that the plugin no longer says."""

import re
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
PART = r'"((?:[^"\\\n]|\\.)*)"'
STRING = rf"((?:{PART}\s*)+)"
# Each call's string, after any plain arguments and the text( that formats it.
CALLS = r"Error|RouteFailure|Rejection|throwErrno|warn|warnOnce|warnSparingly|writeOnce(?!\(Severity::kInfo)"
CALL = re.compile(rf"\b({CALLS})\(\{{?\s*(?:[\w:.()?|! ]+,\s*)*(?:text\(\s*)?{STRING}")


def wording(literals: str) -> str:
    return re.sub(r"\{[^{}]*\}", "…", "".join(re.findall(PART, literals)))


def sources() -> list[str]:
    return [path.read_text() for path in sorted((ROOT / "plugin").rglob("*")) if path.suffix in (".h", ".cc")]


def messages() -> set[str]:
    calls = [call for source in sources() for call in CALL.finditer(source)]
    found = {("cannot " if call[1] == "throwErrno" else "") + wording(call[2]) for call in calls}
    return {message for message in found if len(re.findall(r"[A-Za-z]+", message)) > 1}  # others only join messages


def quotes() -> list[str]:
    """From the first column of each table that is headed Message."""
    page = (ROOT / "docs/reference/troubleshooting.md").read_text()
    tables = re.findall(r"^\| Message \|.*\n(?:\|.*\n)+", page, re.MULTILINE)
    return [
        quote for table in tables for row in table.splitlines() for quote in re.findall("`(.+?)`", row.split("|")[1])
    ]


def fits(quote: str, message: str) -> bool:
    return re.search(".*".join(map(re.escape, quote.split("…"))), message) is not None


class Troubleshooting(unittest.TestCase):
    maxDiff = None

    def test_each_message_has_a_row(self) -> None:
        known, said = quotes(), messages()
        self.assertGreater(len(said), 100)
        self.assertEqual(sorted(one for one in said if not any(fits(quote, one) for quote in known)), [])

    def test_each_quote_is_still_said(self) -> None:
        said = messages() | {wording(found[1]) for source in sources() for found in re.finditer(STRING, source)}
        self.assertEqual([quote for quote in quotes() if not any(fits(quote, one) for one in said)], [])
