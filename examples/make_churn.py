"""Writes churn.csv: made-up subscribers, with numbers, categories, missing values and a label."""

import csv
import math
import random
from pathlib import Path

PLAN_RISKS = {"monthly": 1.1, "yearly": -0.6, "two-year": -1.6}
PAYMENT_RISKS = {"card": -0.2, "transfer": -0.3, "invoice": 0.6}


def subscriber(rng: random.Random) -> dict[str, object]:
    """Return one random subscriber, whose label "Churn" is the text "Yes" or "No"."""
    plan = rng.choices(list(PLAN_RISKS), [5, 3, 2])[0]
    payment = rng.choice(list(PAYMENT_RISKS))
    months = rng.randint(1, 72)
    fee = round(rng.uniform(15, 110), 2)
    calls = int(rng.expovariate(0.7))
    hours = round(rng.gammavariate(2, 9), 1)
    risk = PLAN_RISKS[plan] + PAYMENT_RISKS[payment] - months / 25 + fee / 50 - hours / 20
    risk += 0.7 * calls * (months < 24)
    return {
        "plan": plan,
        "payment": payment,
        "months": months,
        "monthly_fee": fee,
        "support_calls": calls,
        "hours_used": hours if rng.random() > 0.05 else "",
        "Churn": "Yes" if rng.random() < 1 / (1 + math.exp(-1.5 * risk)) else "No",
    }


if __name__ == "__main__":
    rng = random.Random(0)
    rows = [subscriber(rng) for _ in range(2000)]
    with Path(__file__).with_name("churn.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
