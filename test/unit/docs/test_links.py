"""Each link in the manual leads to a file, and to a heading in it."""

import re
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]


def prose(page: Path) -> str:
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page: Path) -> set[str]:
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page: Path, link: str) -> bool:
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


class Links(unittest.TestCase):
    maxDiff = None

    def test_each_leads_somewhere(self) -> None:
        pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]
        links = [(page, link) for page in pages for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page))]
        self.assertGreater(len(links), 100)
        self.assertEqual([f"{page.name}: {link}" for page, link in links if not leads_somewhere(page, link)], [])
