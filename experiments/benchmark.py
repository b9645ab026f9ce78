"""What does `elmjax benchmark` report on this machine?

python -m experiments.benchmark     # under five minutes, on an idle machine
"""

import json
import subprocess
import sys

from experiments.common import save


def main():
    command = [sys.executable, "-m", "elmjax", "benchmark", "--json"]
    done = subprocess.run(command, stdout=subprocess.PIPE, check=True)
    save("benchmark", {"report": json.loads(done.stdout)})


if __name__ == "__main__":
    main()
