"""The text report's call tree."""

from collections import defaultdict
from dataclasses import dataclass, field

from ..._data import keys
from ..._data.model import Frame
from .. import _frames, _terminal
from .._paths import Path
from .._terminal import Row, Section
from .._units import amount, share

# Calls under this share of the total are left out. The smallest share whose tree fits is used.
_THRESHOLDS = (0.001, 0.005, 0.01, 0.02, 0.03, 0.04, 0.05, 0.07, 0.1, 0.15, 0.2)
_CHAIN_ENDS = 4  # calls shown at each end of a long chain that does not branch

_Remainder = tuple[Path, int, int]  # a path, the depth reached in it, and its value


@dataclass(slots=True)
class _Node:
    """A function, or a run of library frames that starts with it."""

    number: int
    total: int = 0
    own: int = 0
    libraries: dict[str, None] = field(default_factory=dict)
    below: list[_Remainder] = field(default_factory=list)
    children: "list[_Node] | None" = None


def call_tree(
    title: str, frames: list[Frame], sums: dict[Path, int], unit: str, *, lines: int, fold: bool
) -> Section:
    """Shows the largest branches, in about `lines` lines."""
    # A program that is installed as a package is all library frames, and would fold to one line.
    fold = fold and any(map(_frames.is_own, frames))
    tree = _Tree(frames, sums, unit, fold)
    threshold, rows = _THRESHOLDS[-1], tree.rows(_THRESHOLDS[-1])
    for finer in reversed(_THRESHOLDS[:-1]):
        more = tree.rows(finer)
        if rows and len(more) > lines:
            break
        threshold, rows = finer, more
    folded = ["[library] frames folded"] if any(tree.libraries) else []
    small = [f"calls under {threshold * 100:g}% left out"] if tree.hides(threshold) else []
    aside = f" ({'; '.join(folded + small)})" if folded or small else ""
    return Section(title + aside, ["total", "", "self", "function"], rows)


class _Tree:
    """Builds only the branches that are asked for, as the whole tree may have millions."""

    def __init__(self, frames: list[Frame], sums: dict[Path, int], unit: str, fold: bool) -> None:
        self.frames = frames
        self.unit = unit
        self.libraries = [_frames.library_of(frame) if fold else "" for frame in frames]
        # The step into a pool is one line, with the library's frames on either side of it.
        self.folds = [
            bool(library) or (fold and frame.name in (keys.EXECUTOR, keys.PROCESS_POOL))
            for frame, library in zip(frames, self.libraries, strict=True)
        ]
        below = [(path, 0, value) for path, value in sums.items()]
        self.root = _Node(-1, total=sum(sums.values()), below=below)
        self.smallest = abs(self.root.total)

    def hides(self, threshold: float) -> bool:
        return self.smallest < threshold * abs(self.root.total)

    def children(self, node: _Node) -> list[_Node]:
        if node.children is None:
            groups: dict[int, list[_Remainder]] = defaultdict(list)
            for rest in node.below:
                groups[rest[0][rest[1]]].append(rest)
            node.below = []
            node.children = [self.make_node(number, group) for number, group in groups.items()]
            node.children = list(map(self.skip_submit, node.children))
            node.children.sort(key=lambda child: -abs(child.total))
        return node.children

    def skip_submit(self, node: _Node) -> _Node:
        if not self.libraries[node.number] or node.own:
            return node
        callees = {path[depth] for path, depth, _ in node.below}
        only_the_pool = len(callees) == 1 and self.folds[callees.pop()]
        return self.children(node)[0] if only_the_pool else node

    def make_node(self, number: int, group: list[_Remainder]) -> _Node:
        node, libraries = _Node(number), self.libraries
        for path, depth, value in group:
            end = len(path)
            if self.folds[number]:
                depth += not libraries[number]
                while depth < end and (library := libraries[path[depth]]):
                    node.libraries[library] = None
                    depth += 1
            else:
                while depth < end and path[depth] == number:  # a recursion is one line
                    depth += 1
            node.total += value
            if depth == end:
                node.own += value
            else:
                node.below.append((path, depth, value))
        self.smallest = min(self.smallest, abs(node.total))
        return node

    def rows(self, threshold: float) -> list[Row]:
        """A call that is the only one shown stands right under its caller, with no branch."""
        least = threshold * abs(self.root.total)

        def shown(node: _Node) -> list[_Node]:
            return [child for child in self.children(node) if abs(child.total) >= least]

        rows: list[Row] = []
        pending = _branches(shown(self.root), "")
        while pending:
            node, first, indent = pending.pop()
            chain = [node]
            while len(children := shown(chain[-1])) == 1:
                chain += children
            hidden = [each for each in chain[_CHAIN_ENDS:-_CHAIN_ENDS] if abs(each.own) < least]
            skipped = set(map(id, hidden)) if len(hidden) > 1 else set()
            run = 0
            for each in chain:
                if id(each) in skipped:
                    run += 1
                    continue
                if run:
                    rows.append(Row(["", "", ""], f"{indent}... {run:,} more"))
                    run = 0
                rows.append(self.row(each, first if each is node else indent))
            pending += _branches(children, indent)
        return rows

    def row(self, node: _Node, indent: str) -> Row:
        frame = self.frames[node.number]
        own = amount(node.own, self.unit) if node.own else ""
        figures = [amount(node.total, self.unit), share(node.total, self.root.total), own]
        text = indent + _terminal.name(frame.name)
        if not node.libraries:
            return Row(figures, text, _frames.place(frame))
        names = list(node.libraries)
        return Row(figures, text, f"[{', '.join(names[:4] + ['...'] * bool(names[4:]))}]")


def _branches(nodes: list[_Node], indent: str) -> list[tuple[_Node, str, str]]:
    """Each node, last first, with the prefix of its own line and that of the lines under it."""
    if len(nodes) == 1:
        return [(nodes[0], indent, indent)]
    return [
        (node, f"{indent}├─ ", f"{indent}│  ") if index else (node, f"{indent}└─ ", f"{indent}   ")
        for index, node in enumerate(reversed(nodes))
    ]
