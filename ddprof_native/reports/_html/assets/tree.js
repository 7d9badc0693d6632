// The call tree. A node finds its children when asked, so only what is wide enough to see is built.

const WIDTHS = {
  new: (value) => Math.abs(value),
  base: (_, base) => Math.abs(base),
  both: (value, base) => Math.abs(value) + Math.abs(base),
};

/** The root, which has no function. With `view.merged`, stacks start at that function. */
export function callTree(data, { offsets, places }, { values, bases }, view) {
  const step = view.inverted ? -1 : 1;
  const tree = {
    functionAt: data.functionAt,
    places,
    values,
    bases,
    step,
    firsts: new Int32Array(data.stackCount),
    stops: new Int32Array(data.stackCount),
    widths: values.map((value, stack) => WIDTHS[view.widths](value, bases[stack])),
  };
  const root = new CallNode(tree, null, -1);
  for (let stack = 0; stack < data.stackCount; stack++) {
    if (!values[stack] && !bases[stack]) continue;
    let first = view.inverted ? offsets[stack + 1] - 1 : offsets[stack];
    const stop = view.inverted ? offsets[stack] - 1 : offsets[stack + 1];
    if (view.merged !== null) {
      while (first !== stop && data.functionAt[places[first]] !== view.merged) first += step;
    }
    if (first === stop) continue;
    tree.firsts[stack] = first;
    tree.stops[stack] = stop;
    root.add(stack);
  }
  return root;
}

class CallNode {
  #children = null;
  stacks = [];
  value = 0;
  base = 0;
  width = 0;
  sharedDepth = null;

  constructor(tree, parent, id) {
    this.tree = tree;
    this.parent = parent;
    this.id = id; // of its function
    this.depth = parent ? parent.depth + 1 : 0;
  }

  add(stack) {
    this.stacks.push(stack);
    this.value += this.tree.values[stack];
    this.base += this.tree.bases[stack];
    this.width += this.tree.widths[stack];
  }

  /** Widest first. */
  get children() {
    if (this.#children) return this.#children;
    this.sharedDepth ??= this.#sharedFrames();
    this.#children = this.sharedDepth ? [this.#onlyChild()] : this.#branches();
    return this.#children;
  }

  /** How many more frames all its stacks share. A framework's long chain then takes one pass. */
  #sharedFrames() {
    const { firsts, stops, step, places, functionAt } = this.tree;
    const model = firsts[this.stacks[0]] + step * this.depth;
    let shared = this.stacks.length ? Infinity : 0;
    for (const stack of this.stacks) {
      const at = firsts[stack] + step * this.depth;
      const most = Math.min(shared, (stops[stack] - at) * step);
      const same = (n) =>
        functionAt[places[at + step * n]] === functionAt[places[model + step * n]];
      shared = 0;
      while (shared < most && same(shared)) shared++;
      if (!shared) break;
    }
    return shared;
  }

  #onlyChild() {
    const { firsts, step, places, functionAt } = this.tree;
    const { stacks, value, base, width } = this;
    const id = functionAt[places[firsts[stacks[0]] + step * this.depth]];
    const child = new CallNode(this.tree, this, id);
    return Object.assign(child, { stacks, value, base, width, sharedDepth: this.sharedDepth - 1 });
  }

  #branches() {
    const { firsts, stops, step, places, functionAt } = this.tree;
    const found = new Map();
    let child = null;
    for (const stack of this.stacks) {
      const at = firsts[stack] + step * this.depth;
      if (at === stops[stack]) continue;
      const id = functionAt[places[at]];
      if (child?.id !== id) child = found.get(id);
      if (!child) {
        child = new CallNode(this.tree, this, id);
        found.set(id, child);
      }
      child.add(stack);
    }
    return [...found.values()].sort((a, b) => b.width - a.width || a.id - b.id);
  }

  get self() {
    const { firsts, stops, step, values } = this.tree;
    const endsHere = (stack) => firsts[stack] + step * this.depth === stops[stack];
    return this.stacks.reduce((sum, stack) => (endsHere(stack) ? sum + values[stack] : sum), 0);
  }

  /** The value at each line of this frame, as [line, value], largest first. */
  lines(lineAt) {
    const { firsts, step, places, values } = this.tree;
    const sums = new Map();
    for (const stack of this.stacks) {
      const line = lineAt[places[firsts[stack] + step * (this.depth - 1)]];
      if (line) sums.set(line, (sums.get(line) ?? 0) + values[stack]);
    }
    return [...sums].sort((a, b) => b[1] - a[1]);
  }

  /** The nodes from the root's child down to this one. */
  get path() {
    const nodes = [];
    for (let node = this; node.parent; node = node.parent) nodes.push(node);
    return nodes.reverse();
  }

  /** Follows a path of functions as far as it is there. */
  descend(ids) {
    let node = this;
    for (const id of ids) {
      const child = node.children.find((each) => each.id === id);
      if (!child?.width) break;
      node = child;
    }
    return node;
  }
}
