"""What the paper prints (Sabry, 2026). These are shown beside our figures, and never used to compute them."""

SEEDS = {"phase2": 2, "phase3": 2, "phase4": 2, "phase5": 2, "phase5b": 2, "phase5c": 2} | dict.fromkeys(
    ("phase5e", "phase6", "phase7", "phase8", "phase9", "phase10"), 3
)

# A mean, then its standard deviation where the paper gives one.
FIGURES: dict[str, dict[str, dict[str, tuple[float, ...]]]] = {
    "phase2": {"final_loss": {"sgd_momentum": (0.340,), "stam_lite": (17.33,)}},
    "phase3": {
        "final_accuracy": {
            "rmsprop": (0.8926,),
            "adabelief": (0.8652,),
            "stam": (0.7956,),
            "stam_lite": (0.7826,),
        }
    },
    "phase5e": {
        "final_accuracy": {
            "stam_lite": (0.5063,),
            "stam_fixed": (0.5011,),
            "adamw": (0.5011,),
            "stam_const_beta": (0.4965,),
        }
    },
    "phase7": {"final_accuracy": {"nadam": (0.6096,), "stam": (0.5912,)}},
    "phase9": {
        "final_accuracy": {
            "adagrad": (0.335286, 0.041747),
            "lamb": (0.926758, 0.009399),
            "nadam": (0.978678, 0.003373),
            "rmsprop": (0.957764, 0.011129),
            "sgd_momentum": (0.570150, 0.034176),
            "stam": (0.974365, 0.004345),
            "stam_lite": (0.961507, 0.005409),
        },
        "final_loss": {
            "adagrad": (1.7839, 0.111922),
            "lamb": (0.338485, 0.028565),
            "nadam": (0.092183, 0.018091),
            "rmsprop": (0.212180, 0.105574),
            "sgd_momentum": (1.2354, 0.116154),
            "stam": (0.111343, 0.019695),
            "stam_lite": (0.155300, 0.016997),
        },
    },
    "phase10": {
        "final_accuracy": {
            "adagrad": (0.348850, 0.069382),
            "lamb": (0.501736, 0.184424),
            "nadam": (0.602214, 0.197385),
            "rmsprop": (0.609918, 0.192537),
            "sgd_momentum": (0.438205, 0.116661),
            "stam": (0.598380, 0.195184),
            "stam_lite": (0.614059, 0.191952),
        },
        "final_loss": {
            "adagrad": (1.5452, 0.202935),
            "lamb": (1.1961, 0.410707),
            "nadam": (0.952715, 0.414665),
            "rmsprop": (0.932397, 0.407554),
            "sgd_momentum": (1.3058, 0.256463),
            "stam": (0.962011, 0.408019),
            "stam_lite": (0.918407, 0.395639),
        },
    },
}

TABLE_NAMES = {"phase9": "Table 1", "phase10": "Table 2"}
STATE_MEGABYTES = {"stam": 14.16, "stam_lite": 7.08}
