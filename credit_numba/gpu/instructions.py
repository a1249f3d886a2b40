"""Refuses PTX with an instruction that its target lacks, in the names that the user wrote."""

import re

from credit_numba.errors import DeviceError

_FIRST_CAPABILITIES = {
    r"cp\.async\.(?:c[ag]\.|commit_group|wait_group)": ((8, 0), "memory.copy_async and its groups"),
    r"redux\.sync": ((8, 0), "warp.redux"),
    r"cp\.async\.bulk": ((9, 0), "bulk copies"),
    r"mbarrier\.arrive\.expect_tx": ((9, 0), "mbarrier byte counts"),
    r"griddepcontrol\.": ((9, 0), "grid.wait and grid.launch_dependents"),
}
_NOT_CODE = re.compile(r"(?m)//.*|^\s*\.file\b.*")


def check_instructions(name: str, ptx: str, capability: tuple[int, int]) -> None:
    for pattern, (first, what) in _FIRST_CAPABILITIES.items():
        if capability < first and re.search(pattern, _NOT_CODE.sub("", ptx)):
            raise DeviceError(
                "{} uses {}, for which you need sm_{}{} or later, and is compiled for sm_{}{}; "
                "use a newer GPU, or leave that out".format(name, what, *first, *capability)
            )
