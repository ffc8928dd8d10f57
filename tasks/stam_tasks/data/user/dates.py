"""Dates as people write them, and the inputs that they become."""

import re
import warnings

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

_SHORT_YEAR = re.compile(r"^(\d\d?([/.-])\w+\2)(\d\d)\b")
_PERIODS_IN_DAYS = {"year": 365.2425, "week": 7, "day": 1}


def parse_dates(values: pd.Index) -> pd.DatetimeIndex | None:
    """Different texts as dates, with `NaT` for the others. Raises `ValueError` if day and month could be either way."""
    forms = dict.fromkeys(form for value in values[:3] if len(value) < 50 for form in _forms(value))
    readings = [pd.DatetimeIndex(pd.to_datetime(values, format=form, errors="coerce", utc=True)) for form in forms]
    if not readings:
        return None
    best = max(readings, key=lambda dates: len(dates.dropna()))
    for other in readings:
        differing = values[np.asarray(best != other) & np.asarray(best.notna()) & np.asarray(other.notna())]
        if len(other.dropna()) == len(best.dropna()) and len(differing):
            raise ValueError(f"{differing[0]!r} could have its day or its month first")
    return _in_one_century(best) if _SHORT_YEAR.match(values[0]) else best


def _in_one_century(dates: pd.DatetimeIndex) -> pd.DatetimeIndex:
    """Years of two digits are read as 1969 to 2068, which tears apart a stretch such as 1950 to 2000."""
    years = np.unique(dates.dropna().year)
    gaps = np.diff(years, append=years[:1] + 100)
    if not len(years):
        return dates
    return dates.where(~np.asarray(dates.year > years[gaps.argmax()]), dates - pd.DateOffset(years=100))


def _forms(value: str) -> list[str]:
    if re.match(r"\d{4}-\d\d?\b", value):
        return ["ISO8601"]
    whole = _SHORT_YEAR.sub(r"\g<1>20\3", value)
    # The day never comes second where the year is first, and always comes first between points.
    orders = [False] if re.match(r"\d{4}", value) else [True] if re.match(r"\d+\.", value) else [False, True]
    with warnings.catch_warnings(action="ignore"):
        forms = [guess_datetime_format(whole, dayfirst=order) or "" for order in orders]
    dated = [form for form in forms if "%Y" in form and re.search("%[mbB]", form)]
    return [form if whole == value else form.replace("%Y", "%y") for form in dated]


def date_inputs(dates: pd.Series) -> pd.DataFrame:
    """The time that has passed, and the place in the year, the week and the day as points on a circle."""
    days = ((dates - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)).to_numpy(float)
    angles = [2 * np.pi * (days % period) / period for period in _PERIODS_IN_DAYS.values()]
    waves = [wave(angle).round(6) for angle in angles for wave in (np.sin, np.cos)]
    return pd.DataFrame(np.column_stack([days, *waves]), dates.index)
