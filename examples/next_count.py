"""On which day should cases next be counted? Influenza in a boarding school of 763 boys (BMJ 1:578, 1978).

python examples/next_count.py
"""

import argparse

import numpy as np

import amortix
from amortix.tables import format_table

IN_BED = np.array([3, 8, 26, 76, 225, 298, 258, 233, 189, 128, 68, 29, 14, 4])
COUNTED, LATER = range(5), range(5, len(IN_BED))


def main():
    with amortix.local() as client:
        early = client.model("epidemic").condition(infected=(COUNTED, IN_BED[COUNTED]), population=763)
        chosen = {goal: early.suggest([goal], candidates=LATER, seed=0) for goal in ("gamma", "dispersion")}
        for goal, suggestion in chosen.items():
            print(f"To learn {goal}, count on day {suggestion.x[0]:.0f}: {suggestion.scores[0]:.2f} nats expected")

        rows = [["none", "", "", recovery(early)]]
        for day in LATER:
            expected = early.suggest(["gamma"], candidates=[day], seed=0).scores[0]
            after = early.condition(infected=([day], [IN_BED[day]]))
            rows.append([str(day), f"{expected:.2f}", str(IN_BED[day]), recovery(after)])
        rows.append(["all", "", "", recovery(early.condition(infected=(LATER, IN_BED[LATER])))])
    print(format_table(["day added", "expected nats", "count", "gamma, 90% interval"], rows))


def recovery(posterior):
    (low,), (high,) = posterior.predict("gamma").interval(0.9)
    return f"{low:.2f} to {high:.2f}"


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    main()
