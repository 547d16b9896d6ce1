"""Reads an OBO ontology, to add genes to the ancestors of their terms."""

from dataclasses import dataclass
from pathlib import Path

from bhgen_cli.errors import DataError
from bhgen_cli.io.tables import read_lines
from bhgen_cli.ledger import Ledger


@dataclass(frozen=True)
class Ontology:
    path: Path
    # By is_a and part_of, the only relations along which an annotation stays true.
    parents: dict[str, list[str]]
    current: dict[str, str]  # the term that took over an alternative or obsolete id

    def lineage(self, term: str) -> list[str]:
        """The term and all its ancestors."""
        found = [self.current.get(term, term)]
        seen = set(found)
        for known in found:
            for parent in self.parents.get(known, ()):
                if parent not in seen:
                    seen.add(parent)
                    found.append(parent)
        return found

    def with_ancestors(self, members: dict[str, set[int]], ledger: Ledger) -> dict[str, set[int]]:
        unknown = [term for term in members if self.current.get(term, term) not in self.parents]
        if unknown:
            ledger.warn(
                f"{self.path} lacks {len(unknown):,} of the {len(members):,} annotated terms, such "
                f"as {unknown[0]}. They are kept, without ancestors."
            )
        result: dict[str, set[int]] = {self.current.get(term, term): set() for term in members}
        for term, genes in members.items():
            for ancestor in self.lineage(term):
                result.setdefault(ancestor, set()).update(genes)
        return result


def read_ontology(path: Path, ledger: Ledger) -> Ontology:
    parents: dict[str, list[str]] = {}
    current: dict[str, str] = {}
    in_term, term = False, None
    for line in read_lines(path, ledger):
        tag, _, value = line.strip().partition(":")
        if tag.startswith("["):
            in_term, term = tag == "[Term]", None
        words = value.split(maxsplit=2)
        if not (in_term and words):
            continue
        if tag == "id":
            term = words[0]
            parents.setdefault(term, [])
        elif term is None:
            continue
        elif tag == "is_a":
            parents[term].append(words[0])
        elif tag == "relationship" and words[0] == "part_of":
            parents[term] += words[1:2]
        elif tag == "alt_id":
            current[words[0]] = term
        elif tag == "replaced_by":
            current.setdefault(term, words[0])
    if not parents:
        raise DataError(f"{path} has no [Term] entries. Give an OBO file, such as go-basic.obo.")
    return Ontology(path, parents, current)
