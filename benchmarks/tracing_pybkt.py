"""Fits pyBKT to a CSV file of user_id, skill_name and correct, and prints what it found as JSON.

It imports nothing of Ogive's, so that it can run beside the old scikit-learn that pyBKT needs.
"""

import json
import sys
import time

import pandas as pd
from pyBKT.models import Model


def main() -> None:
    table = pd.read_csv(sys.argv[1], dtype={"skill_name": str})
    training = table[table["split"] == "train"].copy()
    model, started = Model(seed=0, num_fits=1, parallel=False), time.process_time()
    model.fit(data=training)
    seconds = time.process_time() - started
    names = {"prior": "prior", "learn": "learns", "guess": "guesses", "slip": "slips"}
    rates = {
        skill: {ours: float(pd.Series(found[theirs]).iloc[0]) for ours, theirs in names.items()}
        for skill, found in model.coef_.items()
    }
    expected = model.predict(data=table).sort_values("order_id")["correct_predictions"]
    json.dump({"seconds": seconds, "rates": rates, "expected": expected.tolist()}, sys.stdout)


if __name__ == "__main__":
    main()
