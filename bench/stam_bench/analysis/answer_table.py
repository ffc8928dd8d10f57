"""A sweep's answer as a table."""

from stam_bench.analysis.answer import Standing, answer_of
from stam_bench.analysis.estimates import number
from stam_bench.analysis.table import Table
from stam_bench.storage.results import Results


def answer_tables(results: Results) -> list[Table]:
    answer, about = answer_of(results), results.settings["about"]

    def rate_text(rate: float | None) -> str:
        if rate is None:
            return "untuned"
        return f"{rate:g} (edge)" if rate in (answer.rates[0], answer.rates[-1]) else f"{rate:g}"

    def range_text(own: Standing) -> str:
        rates = list(own.working_rates)
        if not rates:
            return "" if own.learning_rate is None else "none"
        text = f"{rates[0]:g} to {rates[-1]:g}" if len(rates) > 1 else f"{rates[0]:g}"
        if rates[-1] == answer.rates[-1]:
            text += "+"
        has_gaps = answer.rates.index(rates[-1]) - answer.rates.index(rates[0]) >= len(rates)
        return f"{text}, with gaps" if has_gaps else text

    rows = [
        {
            "Optimizer": own.label,
            "Best rate": rate_text(own.learning_rate),
            "With": ", ".join(f"{name} {value:g}" for name, value in own.setting.items()),
            "Validation loss": own.loss.precise(),
            "Accuracy": f"{own.accuracy.mean:.3f}" if own.accuracy else "",
            "Rates that work": range_text(own),
            "Sensitivity": "" if own.sensitivity is None else f"{own.sensitivity:.2f}",
        }
        for own in answer.standings
    ]
    if answer.baseline is not None:
        accuracy = about.get("baseline_accuracy")
        scores = {"Validation loss": number(answer.baseline), "Accuracy": "" if accuracy is None else f"{accuracy:.3f}"}
        rows.append({"Optimizer": "A constant"} | scores)
    notes = ["Mean [95% interval] over seeds."]
    if answer.rates:
        more = f", and then {trials} trials of a search" if (trials := about.get("trials")) else ""
        notes.append(f"Each got the same {len(answer.rates)} rates, {answer.rates[0]:g} to {answer.rates[-1]:g}{more}.")
        notes.append("The validation data also chose the setting, which flatters the tuned a little.")
    if answer.rates and answer.acceptable is not None:
        notes.append(
            f"A rate works if its loss is at most {number(answer.acceptable)}. Sensitivity is the share of the best "
            "gain that a rate from the grid loses on average."
        )
    return [Table("", rows, " ".join(notes))]
