"""A sweep's answer as a table."""

from stam_bench.analysis.answer import PROGRESS, Standing, answer_of
from stam_bench.analysis.table import Table
from stam_bench.storage.results import Results


def answer_tables(results: Results) -> list[Table]:
    answer = answer_of(results)

    def rate_text(rate: float | None) -> str:
        return "untuned" if rate is None else f"{rate:g}" + " (edge)" * (rate in (answer.rates[0], answer.rates[-1]))

    def range_text(own: Standing) -> str:
        rates = own.working_rates
        if not rates:
            return "" if own.learning_rate is None else "none"
        gaps = answer.rates.index(rates[-1]) - answer.rates.index(rates[0]) >= len(rates)
        return (
            f"{rates[0]:g}"
            + f" to {rates[-1]:g}" * (len(rates) > 1)
            + "+" * (rates[-1] == answer.rates[-1])
            + ", with gaps" * gaps
        )

    rows = [
        {
            "Optimizer": own.label,
            "Best rate": rate_text(own.learning_rate),
            "Validation loss": own.loss.precise(),
            "Accuracy": f"{own.accuracy.mean:.3f}" if own.accuracy else "",
            "Rates that work": range_text(own),
            "Sensitivity": "" if own.sensitivity is None else f"{own.sensitivity:.2f}",
        }
        for own in answer.standings
    ]
    grid = (
        f" Each got the same {len(answer.rates)} rates, {answer.rates[0]:g} to {answer.rates[-1]:g}."
        if answer.rates
        else ""
    )
    note = (
        f"Mean [95% interval] over seeds.{grid} The validation data also chose the rate, which flatters the tuned a "
        f"little. A rate works if it makes {PROGRESS:.0%} of the best progress; sensitivity is the share of that "
        "progress which a rate from the grid loses on average."
    )
    return [Table("", rows, note)]
