"""Shows whether a change to the compiler altered any kernel: `python -m tests.replay REVISION`.

It compiles every op and gradient, and each kind of schedule, in the working tree and at the revision. It
compares their PTX, their schedules, and the predicted time of every candidate. It takes minutes, and no GPU.
"""

import argparse
import difflib
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[1]
# These change when a file moves.
PLACES = re.compile(
    r"^\s*(\.loc|\.file|//|\$L__(tmp|func)).*\n?|^.*NumbaEnv.*\n|\.section\s+\.debug_str[^}]*}", re.M
)
NAMES = re.compile(r"_ZN\w+|(%[a-z]+|\$L__BB)\d[\d_]*")


def calls():
    import credit_numba as credit
    from tests.cases.forms import FORMS, ROW_FORMS
    from tests.support.compare import BFLOAT16
    from tests.support.schedules import SCHEDULE_KINDS, kind_name

    def arguments(form, rows, width, dtype):
        shapes = form.shapes(rows, width).items()
        return form.named(
            {name: np.empty(shape, "i8" if form.roles[name] == "L" else dtype) for name, shape in shapes}
        )

    for number, form in enumerate(ROW_FORMS):
        sizes = [(4096, 32768, BFLOAT16), (2048, 50260, np.float32), (8192, 200, BFLOAT16)]
        for size in (sizes[0], sizes[1 + number % 2]):
            yield f"{form.name} {size[:2]}", form.op, arguments(form, *size)
    for number, schedule in enumerate(SCHEDULE_KINDS):
        form = FORMS[("pearson_backward", "rms_norm_with_grad", "logprob_entropy")[number % 3]]
        yield (
            f"{form.name} {kind_name(schedule)}",
            form.op,
            arguments(form, 5, 1531, "f4") | {"schedule": schedule},
        )
    written = credit.rowwise(
        lambda x, i: (np.where(x > x[i], x, x.std()) // 3, x.argmax(), np.tanh(x).prod())
    )
    yield "a user's function", written, {"x": np.empty((9, 777), "f4"), "i": np.empty((9, 1), "i4")}


def normalised(ptx):
    """With its names numbered in the order that they are used."""
    ptx = re.sub(r"(?m)^(\s*\.param .*?) _\w+,?$", r"\1", ptx)
    numbers = {}
    return NAMES.sub(
        lambda found: f"{found[1] or '_'}{numbers.setdefault(found[0], len(numbers))}", PLACES.sub("", ptx)
    )


def record(path):
    from credit_numba import Schedule

    kernels = {}
    for name, op, arguments in calls():
        facts = op.explain(**arguments).as_dict()
        choices = [f"{Schedule(**each['schedule'])} {each['seconds']:.4e}" for each in facts["candidates"]]
        ptx = normalised(op.ptx(**arguments)).splitlines()
        kernels[name] = [str(Schedule(**facts["schedule"])), *choices, *ptx]
    Path(path).write_text(json.dumps(kernels))


def recorded(tree, folder):
    path = folder / "kernels.json"
    command = f"import runpy; runpy.run_path({__file__!r})['record']({str(path)!r})"
    subprocess.run([sys.executable, "-c", command], cwd=tree, check=True)
    return json.loads(path.read_text())


def differences(before, after):
    for name, lines in after.items():
        if lines != before[name]:
            changes = difflib.unified_diff(before[name], lines, n=0, lineterm="")
            yield "\n".join(
                [f"{name}: {len(before[name])} lines, and now {len(lines)}", *list(changes)[2:12]]
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("revision")
    archive = subprocess.check_output(["git", "archive", parser.parse_args().revision], cwd=ROOT)
    with tempfile.TemporaryDirectory() as name:
        subprocess.run(["tar", "x", "-C", name], input=archive, check=True)
        before, after = recorded(name, Path(name)), recorded(ROOT, Path(name))
    changed = list(differences(before, after))
    print(*changed, f"{len(changed)} of {len(after)} kernels changed", sep="\n")
    sys.exit(bool(changed))
