// Checks a history of calls. Each has a `key`, a `kind`, a `value`, the times `start` and `end`, and
// an `outcome`: `ok`, `refused` if it cannot have taken effect, or `unknown` if it may yet.
//
//   write  Stores durably a value that no other write of the key has.
//   read   Gave the value, or null for no document. With `isFinal` it came after all the failures.
//   count  Raised a counter durably, to the value. A key has writes or counts, and not both.

/** Gives what is wrong, as `{ kind, key, text }`. A history without a violation is linearizable. */
export function violationsIn(calls) {
  const byKey = new Map();
  for (const call of calls) {
    if (!byKey.has(call.key)) byKey.set(call.key, []);
    byKey.get(call.key).push(call);
  }
  return [...byKey].flatMap(([key, ofKey]) => {
    const check = ofKey.some(({ kind }) => kind === 'count') ? checkCounter : checkRegister;
    return [...check(ofKey)].map(([kind, text]) => ({ kind, key, text }));
  });
}

function describe({ kind, value, start, end, by }) {
  const seconds = (ms) => (ms / 1000).toFixed(3);
  return `the ${kind} of ${value} from ${seconds(start)} to ${seconds(end)} s${by ? ` by ${by}` : ''}`;
}

function wentBack(later, earlier) {
  const kind = later.isFinal ? 'lost write' : later.kind === 'read' ? 'stale read' : 'out of order';
  return [kind, `${describe(later)} came after ${describe(earlier)}`];
}

/**
 * A value's write and its reads must be next to each other in any order of the calls. So two values
 * conflict if each has a call that ended before a call of the other began, and there is an order if
 * no two do (Gibbons and Korach, "Testing Shared Memories", 1997).
 */
function* checkRegister(calls) {
  const absence = { kind: 'write', value: null, start: -Infinity, end: -Infinity, outcome: 'ok' };
  const spans = new Map();
  for (const call of [absence, ...calls]) {
    if (call.kind !== 'write' || call.outcome === 'refused') continue;
    if (spans.has(call.value)) throw new Error(`${call.key} was given ${call.value} twice`);
    const write = call.outcome === 'ok' ? call : { ...call, end: Infinity };
    spans.set(call.value, { write, firstToEnd: write, lastToStart: write });
  }
  for (const read of calls.filter(({ kind, outcome }) => kind === 'read' && outcome === 'ok')) {
    const span = spans.get(read.value);
    if (span === undefined || read.end < span.write.start) {
      yield ['unwritten value', `${describe(read)} has no write that could explain it`];
      continue;
    }
    if (read.end < span.firstToEnd.end) span.firstToEnd = read;
    if (read.start > span.lastToStart.start) span.lastToStart = read;
  }
  const seen = [...spans.values()].filter(({ firstToEnd }) => firstToEnd.end < Infinity);
  let open = [];
  for (const span of seen.sort((a, b) => a.firstToEnd.end - b.firstToEnd.end)) {
    open = open.filter(({ lastToStart }) => lastToStart.start > span.firstToEnd.end);
    const rivals = open.filter(({ firstToEnd }) => firstToEnd.end < span.lastToStart.start);
    for (const rival of rivals) yield wentBack(rival.lastToStart, span.firstToEnd);
    open = [...open.filter((each) => !rivals.includes(each)), span];
  }
}

/** A counter starts at 0, and each count that was not refused may have raised it by one. */
function* checkCounter(calls) {
  const answered = calls.filter(({ outcome }) => outcome === 'ok');
  const given = new Map();
  for (const call of answered.filter(({ kind }) => kind === 'count')) {
    if (given.has(call.value))
      yield ['repeated counter value', `${describe(given.get(call.value))}, and ${describe(call)}`];
    given.set(call.value, call);
  }
  const starts = calls
    .filter(({ kind, outcome }) => kind === 'count' && outcome !== 'refused')
    .map(({ start }) => start)
    .sort((a, b) => a - b);
  const byEnd = answered.toSorted((a, b) => a.end - b.end);
  let [ended, highest] = [0, undefined];
  for (const call of answered.toSorted((a, b) => a.start - b.start)) {
    for (; byEnd[ended].end < call.start; ended++)
      if (highest === undefined || byEnd[ended].value > highest.value) highest = byEnd[ended];
    const least = highest === undefined ? 0 : highest.value + Number(call.kind === 'count');
    if (highest !== undefined && (call.value ?? -1) < least) yield wentBack(call, highest);
    if (call.value > 0 && !(starts[call.value - 1] <= call.end))
      yield ['unwritten value', `${describe(call)} is more than the counts so far`];
  }
}
