"""The rivals that the arena tunes, and where each search starts."""

from stam_bench.running.tuning import Family

ADAMW = Family("AdamW", ("adamw", "adamw_cosine"), 1e-3)
FAMILIES = (
    ADAMW,
    Family("Muon", ("muon", "muon_cosine"), 3e-3),
    Family("Schedule-free", ("schedule_free", "schedule_free_warmup"), 3e-3),
    Family("Prodigy", ("prodigy", "prodigy_cosine"), 0.3),
    Family("MoMo-Adam", ("momo_adam", "momo_adam_cosine"), 3e-3),
)
