// A tree of stacks as the flame graph needs it: totals, children in order, and search.

/** Turns rows of {stack: [outermost, …], value, before?} into the tree that flameGraph takes. */
function flameTree(rows) {
  const tree = { names: [], name: [], parent: [], value: [], before: rows.some((row) => row.before !== undefined) ? [] : undefined };
  const [nameIds, nodes] = [new Map(), new Map()];
  for (const { stack, value, before = 0 } of rows) {
    let node = -1;
    for (const text of stack.length ? stack : ["(no stack)"]) {
      if (!nameIds.has(text)) nameIds.set(text, tree.names.push(text) - 1);
      const key = `${node} ${nameIds.get(text)}`;
      if (!nodes.has(key)) {
        nodes.set(key, tree.parent.push(node) - 1);
        tree.name.push(nameIds.get(text));
        tree.value.push(0);
        tree.before?.push(0);
      }
      node = nodes.get(key);
    }
    tree.value[node] += value;
    if (tree.before) tree.before[node] += before;
  }
  return tree;
}

/**
 * Frame 0 holds everything, and frame i + 1 is the tree's node i. A frame is as wide as its total.
 * In a difference each stack counts with its larger side, so that what vanished still shows.
 */
function flameModel(tree) {
  const count = tree.parent.length + 1;
  const parent = [-1, ...tree.parent.map((node) => node + 1)];
  const totals = (own) => {
    const total = Float64Array.from([0, ...own]);
    for (let frame = count - 1; frame > 0; frame--) total[parent[frame]] += total[frame];
    return total;
  };
  const total = totals(tree.value);
  const before = tree.before ? totals(tree.before) : null;
  const width = before ? totals(tree.value.map((value, node) => Math.max(value, tree.before[node]))) : total;
  const children = Array.from({ length: count }, () => []);
  for (let frame = 1; frame < count; frame++) if (width[frame] > 0) children[parent[frame]].push(frame);
  const [left, depth] = [new Float64Array(count), new Int32Array(count)];
  children.forEach((own, frame) => {
    let at = left[frame];
    for (const child of own.sort((a, b) => width[b] - width[a])) {
      [left[child], depth[child]] = [at, depth[frame] + 1];
      at += width[child];
    }
  });
  const name = (frame) => (frame ? tree.names[tree.name[frame - 1]] : "all");
  const rows = depth.reduce((most, one) => Math.max(most, one), 0) + 1;
  return { tree, count, parent, children, total, before, width, left, depth, rows, name };
}

/** The frames from the outermost down to `frame`, without frame 0. */
function flamePath(model, frame) {
  const path = [];
  for (; frame > 0; frame = model.parent[frame]) path.push(frame);
  return path.reverse();
}

/** The deepest frame that is reached by following `names` from the top. */
function flameFollow(model, names) {
  let frame = 0;
  for (const name of names) {
    const next = model.children[frame].find((child) => model.name(child) === name);
    if (next === undefined) break;
    frame = next;
  }
  return frame;
}

/** `outermost` leaves out matches below a match, so that their totals add up. The widest is first. */
function flameMatches(model, text) {
  const wanted = text.trim().toLowerCase();
  if (!wanted) return null;
  const hits = model.tree.names.map((name) => name.toLowerCase().includes(wanted));
  const [marked, covered, outermost] = [new Uint8Array(model.count), new Uint8Array(model.count), []];
  for (let frame = 1; frame < model.count; frame++) {
    marked[frame] = model.width[frame] > 0 && hits[model.tree.name[frame - 1]];
    covered[frame] = marked[frame] || covered[model.parent[frame]];
    if (marked[frame] && !covered[model.parent[frame]]) outermost.push(frame);
  }
  return { marked, outermost: outermost.sort((a, b) => model.width[b] - model.width[a]) };
}

/** The frame in row `depth` that holds the position `at`, or -1. */
function flameAt(model, depth, at) {
  let frame = 0;
  while (frame !== undefined && model.depth[frame] < depth) {
    frame = model.children[frame].find((child) => at < model.left[child] + model.width[child]);
  }
  return frame ?? -1;
}

/** How many rows down the widest frame still has most of the first row's widest. */
function flameTrunk(model) {
  let frame = model.children[0][0];
  const most = model.width[frame] / 2;
  while (model.width[model.children[frame][0]] > most) frame = model.children[frame][0];
  return model.depth[frame];
}
