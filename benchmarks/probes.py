"""Whether the suite `probes` finds weaknesses that are known to be there, and none in a placebo.

    python benchmarks/probes.py classic few-features no-gaps placebo [--jobs N] [--device D] [--out DIR]

`classic` sets nearest neighbours against a random forest. The others are experiments with fixed steps and seeds.
It ends with status 1 if a case is missed.
"""

import sys
from pathlib import Path

from sklearn.ensemble import RandomForestClassifier
from sklearn.neighbors import KNeighborsClassifier
from trials import parser_of

from analysis.report.contents import build_report
from analysis.report.formats import to_text
from analysis.report.study import Study
from gistbench import experiment, load_results
from gistbench.harness.data.sources import Source
from gistbench.harness.data.suites.probes.suite import PROBING
from gistbench.harness.running.runner import score_models

PARTS = Path(__file__).with_name("instrument_arms.py")
N_SEEDS, PETREL = 6, {"steps": 640}
# Petrel's statistics read gaps before any training, so only a network that has to learn them can lack that skill.
LEARNED_FILL = {"arch": f"{PARTS}:LearnedFill", "steps": 150, "learning_rate": 0.1}
# The arguments of each experiment, and the probe that should catch its second variant.
TRAINED = {
    "few-features": ({"arms": "hard", "vary": {"max_features": [32, 4]}, "settings": PETREL}, "irrelevant columns"),
    "no-gaps": ({"arms": "hard", "vary": {"gap_share": [0.5, 0]}, "settings": LEARNED_FILL}, "gaps"),
    "placebo": ({"arms": ["hard", f"placebo={PARTS}:reseeded"], "settings": PETREL}, None),
}


def neighbours():
    return KNeighborsClassifier(15)


def forest():
    return RandomForestClassifier(40, random_state=0)


def other_forest():
    return RandomForestClassifier(40, random_state=1)


def is_as_known(study, probe):
    """Whether the second side is found to suffer more from `probe`; with none, whether no difference is found."""
    report = build_report(study, ["skills"])
    detected = report.every_table[0].data.dropna(subset="sentence").set_index("probe")["excess_loss"]
    holds = detected.get(probe, 0) > 0 if probe else detected.empty
    print(f"{'As known' if holds else 'MISSED'}: {study.contests[0].name}, {probe or 'no difference'}")
    print(to_text(report))
    return holds


def classic(args):
    models = [f"{__file__}:{factory.__name__}" for factory in (neighbours, forest, other_forest)]
    score_models(models, Source(PROBING), args.out / "classic", jobs=args.jobs, keep_probabilities=False)
    results = load_results(args.out / "classic")
    yield is_as_known(Study(results, ["forest", "neighbours"]), "irrelevant columns")
    yield is_as_known(Study(results, ["neighbours", "forest"]), "rotation")
    yield is_as_known(Study(results, ["forest", "other_forest"]), None)


def trained(name, args):
    question, probe = TRAINED[name]
    means = {"minutes": 600, "jobs": args.jobs, "device": args.device, "out": args.out / name}
    found = experiment(**question, **means, seeds=N_SEEDS, milestones=0, suites="probes", verbose=False)
    yield is_as_known(found.study, probe)


if __name__ == "__main__":
    arguments = parser_of(__doc__, ["classic", *TRAINED]).parse_args()
    cases = (classic(arguments) if name == "classic" else trained(name, arguments) for name in arguments.studies)
    outcomes = [holds for case in cases for holds in case]
    sys.exit(not all(outcomes))
