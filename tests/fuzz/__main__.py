"""Fuzz every parser: `python -m tests.fuzz FOLDER`. The exit status is 1 if any case shows a fault."""

import argparse
import os
from fnmatch import fnmatch
from pathlib import Path

from tests.fuzz.campaign import Campaign
from tests.fuzz.cases import ODD_SCENES
from tests.fuzz.seeds import write_seeds

parser = argparse.ArgumentParser("python -m tests.fuzz", description=__doc__)
parser.add_argument("folder", type=Path, help="for the seeds, which are reused, and the inputs that fail")
parser.add_argument("--cases", type=int, default=2500, help="cases for each seed (default: %(default)s)")
parser.add_argument("--first", type=int, default=0, help="the first case's number")
parser.add_argument("--only", default="*", help="a pattern for the seeds' names, such as 'spk-*'")
parser.add_argument(
    "--onward", type=float, default=0.03, help="share of readable files given to other commands"
)
parser.add_argument("--workers", type=int, default=os.cpu_count())
options = parser.parse_args()

seeds = options.folder.resolve() / "seeds"
if not seeds.exists():
    write_seeds(seeds, with_extras=True)
names = [*sorted(path.name for path in seeds.iterdir()), *[ODD_SCENES] * bool(options.onward)]
names = [name for name in names if fnmatch(name, options.only)]
numbers = range(options.first, options.first + options.cases)
campaign = Campaign(seeds.parent, options.onward)
campaign.run([(name, number) for name in names for number in numbers], options.workers)
for name in names:
    print(f"{name:<16}{campaign.cases[name]:>9,} cases{campaign.accepted[name]:>9,} accepted")
print(
    *campaign.fault_list(), f"{campaign.cases.total():,} cases, {campaign.faults.total():,} faults", sep="\n"
)
raise SystemExit(bool(campaign.faults))
