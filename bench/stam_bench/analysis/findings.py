"""All that a folder of results shows."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from stam_bench.analysis.aggregate import Stored
from stam_bench.analysis.answer import SWEEP, Answer, answer_of
from stam_bench.analysis.arena import arena_claims
from stam_bench.analysis.paper_claims import paper_claims
from stam_bench.analysis.population import population_claims
from stam_bench.analysis.race import race_claim
from stam_bench.analysis.sections import Section, sections
from stam_bench.analysis.stability import poster_claims
from stam_bench.analysis.verdicts import Claim
from stam_bench.analysis.workloads import workload_claims
from stam_bench.errors import BenchError
from stam_bench.experiments import GROUPS
from stam_bench.storage.results import RUNS_FILE, Results, load_all

_JUDGES: dict[str, Callable[[Results], list[Claim]]] = {
    "population": population_claims,
    "workloads": workload_claims,
    "gpt-100m": workload_claims,
    "arena": arena_claims,
    "race": lambda results: [race_claim(results)],
}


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
        "The targets of stam_auto": [
            claim for name, judge in _JUDGES.items() if name in started for claim in judge(started[name])
        ],
        "The paper's claims": paper_claims(stored) if set(stored) & set(GROUPS["all"]) else [],
        "The poster's claims": poster_claims(stored),
    }
    answer = answer_of(stored[SWEEP]) if SWEEP in stored and "about" in stored[SWEEP].settings else None
    return Findings(stored, {work: found for work, found in claims.items() if found}, sections(stored), answer)
