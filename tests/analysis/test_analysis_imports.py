"""The package's import graph."""

import ast
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2] / "analysis"


def list_imports(path):
    """Yields every imported name, including those inside functions and for type checking."""
    package = ".".join(path.relative_to(ROOT).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def test_the_import_graph_has_no_cycle():
    paths = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in ROOT.glob("bwsurvey_analyze/**/*.py")
    }
    graph = {
        module: {name if name in paths else name.rpartition(".")[0] for name in list_imports(path)}
        for module, path in paths.items()
    }
    assert "bwsurvey_analyze.survey" in graph["bwsurvey_analyze.selection"]
    TopologicalSorter(graph).prepare()  # raises CycleError
