// Operations on whole stacks: folding, searching, and the totals of functions.

/** Keeps, of each run of library frames, only the first: the call that the application made. */
export function foldLibraries({ stacks, functions, functionAt, stackCount }) {
  const inLibrary = Uint8Array.from(functionAt, (id) => functions[id].library !== "");
  const offsets = new Int32Array(stackCount + 1);
  const places = new Int32Array(stacks.places.length);
  let kept = 0;
  for (let stack = 0; stack < stackCount; stack++) {
    let inside = 0;
    for (let i = stacks.offsets[stack]; i < stacks.offsets[stack + 1]; i++) {
      const place = stacks.places[i];
      if (!(inside && inLibrary[place])) places[kept++] = place;
      inside = inLibrary[place];
    }
    offsets[stack + 1] = kept;
  }
  return { offsets, places };
}

function matcher(text) {
  const [, pattern] = /^\/(.+)\/$/.exec(text) ?? [];
  try {
    const expression = pattern && new RegExp(pattern, "i");
    if (expression) return (each) => expression.test(each);
  } catch {
    // It may be half typed, or a path. Either way, search for it as plain text.
  }
  const lower = text.toLowerCase();
  return (each) => each.toLowerCase().includes(lower);
}

/** Marks the functions that match, and the stacks that hold one. Null for an empty search. */
export function search(data, { offsets, places }, text) {
  if (!text) return null;
  const matches = matcher(text);
  const functions = Uint8Array.from(
    data.functions,
    ({ name, module, file }) =>
      matches(name) || (module !== "" && matches(`${module}.${name}`)) || matches(file),
  );
  const stacks = new Uint8Array(data.stackCount);
  for (let stack = 0; stack < stacks.length; stack++) {
    for (let i = offsets[stack]; i < offsets[stack + 1] && !stacks[stack]; i++) {
      stacks[stack] = functions[data.functionAt[places[i]]];
    }
  }
  return { functions, stacks };
}

/** Each function's self and total over the `chosen` stacks. Recursion counts once. */
export function functionTotals(data, { offsets, places }, chosen, weights) {
  const self = new Float64Array(data.functions.length);
  const total = new Float64Array(data.functions.length);
  const lastSeenIn = new Int32Array(data.functions.length).fill(-1);
  for (const stack of chosen) {
    const weight = weights[stack];
    if (!weight) continue;
    self[data.functionAt[places[offsets[stack + 1] - 1]]] += weight;
    for (let i = offsets[stack]; i < offsets[stack + 1]; i++) {
      const id = data.functionAt[places[i]];
      if (lastSeenIn[id] !== stack) total[id] += weight;
      lastSeenIn[id] = stack;
    }
  }
  return { self, total };
}
