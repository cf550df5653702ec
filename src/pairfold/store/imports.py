"""Find the source files that a module imports, without importing it. A file's name is its path below `sys.path`."""

import ast
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache

FindSources = Callable[[str], Mapping[str, bytes]]  # from a dotted name to the files that define it, by name


def collect_imported_sources(dotted_names: Iterable[str], find_sources: FindSources) -> dict[str, bytes]:
    """Return the files that `find_sources` finds for `dotted_names`, their parents and whatever those import."""
    sources: dict[str, bytes] = {}
    pending, seen = list(dotted_names), {""}
    while pending:
        if (dotted_name := pending.pop()) in seen:
            continue
        seen.add(dotted_name)
        pending.append(dotted_name.rpartition(".")[0])
        for name, source in find_sources(dotted_name).items():
            sources[name] = source
            pending += list_imports(name, source)
    return dict(sorted(sources.items()))


def find_defining_sources(dotted_name: str, sources: Mapping[str, bytes]) -> dict[str, bytes]:
    """Return those of `sources` that define `dotted_name`: a module, a module's attribute, or a package's export."""
    stem = dotted_name.replace(".", "/")
    parent, _, attribute = stem.rpartition("/")
    for name in (f"{stem}/__init__.py", f"{stem}.py", f"{parent}.py"):
        if name in sources:
            return {name: sources[name]}
    if f"{parent}/__init__.py" not in sources:
        return {}
    definition = re.compile(rf"^(class |def )?{re.escape(attribute)}\b".encode(), re.MULTILINE)
    return {
        name: source
        for name, source in sources.items()
        if name.startswith(f"{parent}/") and (name == f"{parent}/__init__.py" or definition.search(source))
    }


@lru_cache(maxsize=1024)
def list_imports(name: str, source: bytes, *, in_functions: bool = True) -> tuple[str, ...]:
    """Return the dotted names that `source`, of the file `name`, imports. `in_functions` includes lazy imports."""
    try:
        module = ast.parse(source)
    except (SyntaxError, ValueError):  # reported if the module is ever imported
        return ()
    package, dotted_names = name.split("/")[:-1], []
    for node in _iter_executed_nodes(module, in_functions):
        if isinstance(node, ast.Import):
            dotted_names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else []
            dotted_names += [".".join(filter(None, [*base, node.module, alias.name])) for alias in node.names]
        elif isinstance(node, ast.Call) and getattr(node.func, "id", getattr(node.func, "attr", "")) == "import_module":
            dotted_names += [str(argument.value) for argument in node.args[:1] if isinstance(argument, ast.Constant)]
    return tuple(dotted_names)


def to_module_name(name: str) -> str:
    """Convert the file `name` to a dotted module name."""
    return name.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def _iter_executed_nodes(module: ast.Module, in_functions: bool) -> Iterator[ast.AST]:
    """Yield the nodes of `module`, except those under `if TYPE_CHECKING:` and, unless `in_functions`, in functions."""
    pending: list[ast.AST] = [module]
    while pending:
        yield (node := pending.pop())
        if isinstance(node, ast.If) and isinstance(node.test, ast.Name) and node.test.id == "TYPE_CHECKING":
            pending += node.orelse
        elif in_functions or not isinstance(node, ast.FunctionDef):
            pending += ast.iter_child_nodes(node)
