"""`lint-imports` checks the layers. This checks single modules, inside a layer too."""

import graphlib

import pytest


def test_no_modules_import_each_other_in_a_cycle():
    """Late imports count. Those that only annotations use do not."""
    grimp = pytest.importorskip("grimp")
    graph = grimp.build_graph("credit_numba", cache_dir=None, exclude_type_checking_imports=True)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "credit_numba.torch.entry" in imports["credit_numba.rowwise.runtime.tensors"]
    graphlib.TopologicalSorter(imports).prepare()  # its CycleError lists the modules
