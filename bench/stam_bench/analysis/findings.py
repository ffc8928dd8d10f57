"""All that a folder of results shows."""

from pathlib import Path
from typing import NamedTuple

from stam_bench.analysis.aggregate import Stored
from stam_bench.analysis.answer import SWEEP, Answer, answer_of
from stam_bench.analysis.arena import arena_claims
from stam_bench.analysis.paper_claims import paper_claims
from stam_bench.analysis.race import race_claim
from stam_bench.analysis.sections import Section, sections
from stam_bench.analysis.stability import poster_claims
from stam_bench.analysis.statistics import Claim
from stam_bench.errors import BenchError
from stam_bench.experiments import GROUPS
from stam_bench.storage.results import RUNS_FILE, load_all


class Findings(NamedTuple):
    stored: Stored
    claims: dict[str, list[Claim]]
    sections: list[Section]
    answer: Answer | None

    @property
    def quick(self) -> bool:
        return any(results.quick for results in self.stored.values())


def analyse(directory: Path) -> Findings:
    stored = load_all(directory)
    if not stored:
        raise BenchError(
            f"{directory} holds no results: there is no NAME/{RUNS_FILE} in it. Give the folder that was --out."
        )
    started = {name: results for name, results in stored.items() if len(results.runs)}
    claims = {
        "The paper's claims": paper_claims(stored) if set(stored) & set(GROUPS["all"]) else [],
        "The poster's claims": poster_claims(stored),
        "The targets of stam_auto": [
            *(arena_claims(started["arena"]) if "arena" in started else []),
            *([race_claim(started["race"])] if "race" in started else []),
        ],
    }
    answer = answer_of(stored[SWEEP]) if SWEEP in started else None
    return Findings(stored, {work: found for work, found in claims.items() if found}, sections(stored), answer)
