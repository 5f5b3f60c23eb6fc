import argparse

from tests.races.search import search

parser = argparse.ArgumentParser(
    prog="python -m tests.races", description="Search for a schedule that breaks an invariant."
)
parser.add_argument("--schedules", type=int, default=5000)
parser.add_argument("--seed", type=int, default=1)
args = parser.parse_args()
mixed = args.schedules // 3  # these have rules, reloads and a tight pool_share
tally = search(args.schedules - mixed, seed_number=args.seed)
tally += search(mixed or 1, seed_number=args.seed, mixed=True)
for what, count in sorted(tally.items()):
    print(f"{count:>10,}  {what}")
print("No invariant was broken.")
