"""The coverage study of single-level models: python benchmarks/coverage_study.py --help"""

from coverage_designs import SCENARIOS
from coverage_runner import main

if __name__ == "__main__":
    main(SCENARIOS)
