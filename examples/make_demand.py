"""Prints a CSV file of made-up daily sales in four shops, for docs/how-to/backtest.md.

Sales grow over the two years, so a model always knows the past better than the future.
"""

import csv
import random
import sys
from datetime import date, timedelta

SHOP_SALES = {"north": 80, "south": 120, "east": 60, "west": 100}
WEEKDAY_FACTORS = [0.9, 0.85, 0.9, 1.0, 1.2, 1.4, 0.75]
FIRST_DAY, DAYS = date(2023, 1, 1), 731


def sales(rng: random.Random, shop: str, day: date) -> dict[str, object]:
    """Return one shop's row for one day. Its label is "units"."""
    discount = rng.choice([0, 0, 0, 10, 20])
    growth = 1 + 0.3 * (day - FIRST_DAY).days / DAYS
    expected = SHOP_SALES[shop] * WEEKDAY_FACTORS[day.weekday()] * (1 + discount / 50) * growth
    return {
        "day": day,
        "shop": shop,
        "weekday": day.weekday(),
        "discount": discount,
        "units": round(rng.gauss(expected, 6)),
    }


if __name__ == "__main__":
    rng = random.Random(0)
    days = [FIRST_DAY + timedelta(days=number) for number in range(DAYS)]
    rows = [sales(rng, shop, day) for day in days for shop in SHOP_SALES]
    writer = csv.DictWriter(sys.stdout, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
