// Sub-document rules on a parsed tree, with none of the engine's code. A node keeps the spelling of
// its scalars and names, so that its print shows whether those survive.

const TOKEN = /"(?:[^"\\]|\\.)*"|[{}[\]]|[^\s{}[\],:]+/g;
const LEVELS_MAX = 32;

/** Its message is the name of the error that the engine must give. */
export class Refusal extends Error {}

function need(condition, error) {
  if (!condition) throw new Refusal(`${error}Error`);
}

/** A scalar is `{ text }`, and a container `{ text, kind, items }`. Members also have a `label`. */
export function parse(text) {
  const tokens = [...text.matchAll(TOKEN)];
  const read = () => {
    const { 0: token, index } = tokens.shift();
    if (token !== '{' && token !== '[') return { text: token };
    const items = [];
    while (tokens[0][0] !== '}' && tokens[0][0] !== ']') {
      const label = token === '{' ? tokens.shift()[0] : undefined;
      items.push({ label, node: read() });
    }
    return { text: text.slice(index, tokens.shift().index + 1), kind: token, items };
  };
  return read();
}

export function print({ text, kind, items }) {
  if (kind === undefined) return text;
  const parts = items.map(({ label, node }) => (label ? `${label}:` : '') + print(node));
  return kind === '{' ? `{${parts}}` : `[${parts}]`;
}

export function pathText(steps) {
  const part = (step) => {
    if (typeof step === 'number') return `[${step}]`;
    const name = JSON.stringify(step).slice(1, -1).replaceAll('`', '``');
    return /[.[\]]/.test(name) ? `.\`${name}\`` : `.${name}`;
  };
  return steps.map(part).join('').replace(/^\./, '');
}

function levelsOf({ items = [] }) {
  return 1 + Math.max(0, ...items.map(({ node }) => levelsOf(node)));
}

function indexOf({ kind, items }, step) {
  need(kind === (typeof step === 'string' ? '{' : '['), 'PathMismatch');
  if (typeof step === 'string') return items.findIndex(({ label }) => JSON.parse(label) === step);
  return step === -1 ? items.length - 1 : step < items.length ? step : -1;
}

export function find(root, steps) {
  return steps.reduce((node, step) => node && childOf(node, step), root);
}

function childOf(node, step) {
  const index = indexOf(node, step);
  return node.items[index]?.node;
}

function existing(root, steps) {
  const node = find(root, steps);
  need(node !== undefined, 'PathNotFound');
  return node;
}

/** Sets the value at `steps`, and makes what is missing on the way if `createPath` allows. */
function put(root, steps, node, createPath) {
  const step = steps.at(-1);
  const above = steps.slice(0, -1);
  if (find(root, steps) !== undefined) {
    const parent = find(root, above);
    parent.items[indexOf(parent, step)].node = node;
    return;
  }
  need(typeof step === 'string', 'PathNotFound');
  if (createPath && find(root, above) === undefined) put(root, above, parse('{}'), true);
  existing(root, above).items.push({ label: JSON.stringify(step), node });
}

function arrayAt(root, steps, createPath) {
  if (createPath && find(root, steps) === undefined) put(root, steps, parse('[]'), true);
  const array = existing(root, steps);
  need(array.kind === '[', 'PathMismatch');
  return array.items;
}

function fitsInt64(integer) {
  return integer >= -(2n ** 63n) && integer < 2n ** 63n;
}

function count(root, steps, delta, createPath) {
  need(delta !== 0n, 'DeltaInvalid');
  const { text, kind } = find(root, steps) ?? parse('0');
  need(kind === undefined && /^-?\d+$/.test(text), 'PathMismatch');
  need(fitsInt64(BigInt(text)), 'NumberTooBig');
  const sum = BigInt(text) + delta;
  need(fitsInt64(sum), 'ValueInvalid');
  put(root, steps, parse(`${sum}`), createPath);
  return sum;
}

/** Changes the tree, and returns a counter's new value. After a Refusal the tree is of no use. */
export function apply(root, { op, steps, values, delta, createPath }) {
  const last = steps.at(-1);
  const above = steps.slice(0, -1);
  const nodes = values.map((value) => parse(JSON.stringify(value)));
  const elements = nodes.map((node) => ({ node }));
  const [node] = nodes;
  const checkDepth = (levelsAbove) =>
    need(levelsAbove + Math.max(...nodes.map(levelsOf)) <= LEVELS_MAX, 'ValueTooDeep');

  need(steps.length < LEVELS_MAX, 'PathTooBig');
  if (op === 'increment') return count(root, steps, delta, createPath);
  if (op === 'decrement') return count(root, steps, -delta, createPath);
  if (op === 'remove') {
    existing(root, steps);
    const parent = find(root, above);
    parent.items.splice(indexOf(parent, last), 1);
  } else if (op === 'replace') {
    checkDepth(steps.length);
    existing(root, steps);
    put(root, steps, node);
  } else if (op === 'insert' || op === 'upsert') {
    need(typeof last === 'string', 'PathInvalid');
    checkDepth(steps.length);
    need(op === 'upsert' || find(root, steps) === undefined, 'PathExists');
    put(root, steps, node, createPath);
  } else if (op === 'arrayInsert') {
    need(typeof last === 'number' && last >= 0, 'PathInvalid');
    checkDepth(steps.length);
    const items = arrayAt(root, above, false);
    need(last <= items.length, 'PathNotFound');
    items.splice(last, 0, ...elements);
  } else if (op === 'arrayAddUnique') {
    need(node.kind === undefined || steps.length + levelsOf(node) <= LEVELS_MAX, 'ValueTooDeep');
    need(node.kind === undefined, 'ValueInvalid');
    checkDepth(steps.length + 1);
    const items = arrayAt(root, steps, createPath);
    for (const item of items) {
      need(item.node.kind === undefined, 'PathMismatch');
      need(item.node.text !== node.text, 'PathExists');
    }
    items.push({ node });
  } else {
    checkDepth(steps.length + 1);
    arrayAt(root, steps, createPath)[op === 'arrayAppend' ? 'push' : 'unshift'](...elements);
  }
  return undefined;
}

export function read(root, op, steps) {
  need(steps.length < LEVELS_MAX, 'PathTooBig');
  if (op === 'exists') return find(root, steps) !== undefined;
  const node = existing(root, steps);
  if (op === 'get') return JSON.parse(node.text);
  need(node.kind !== undefined, 'PathMismatch');
  return node.items.length;
}

/** What `step` returns, or the name of the error that it calls for. */
export function outcomeOf(step) {
  try {
    return step();
  } catch (error) {
    if (error instanceof Refusal) return error.message;
    throw error;
  }
}
