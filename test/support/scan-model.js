// What a scan must give, worked out from a plain map, and keys that are awkward to order.
import { PrefixScan, RangeScan, ScanTerm } from 'settledb';

/** A log this short is checkpointed every few hundred writes, and each checkpoint adds a run. */
export const SHORT_LOG = { maxLogBytes: 1 << 18, vbuckets: 2, cacheBytes: 1 << 16 };

// By UTF-16 units the emoji would sort before U+FFFF. The last is past the SDK's default end.
const PIECES = ['\0', '\x01', 'a', 'b', 'k', ':', '\x7f', 'é', '\uffff', '😀', '\u{10ffff}'];

export function awkwardKey(random) {
  const start = Array.from({ length: 1 + random.below(4) }, () => random.pick(PIECES)).join('');
  if (random.below(3) > 0) return start;
  return start + 'x'.repeat(249 - Buffer.byteLength(start)) + random.pick(['\0', 'x', 'y']);
}

export const byBytes = (a, b) => Buffer.compare(Buffer.from(a), Buffer.from(b));

/** A scan type, and the test of a key that stands for it. */
export function randomSelection(random) {
  const text = () => awkwardKey(random) + random.pick(['', '', '', '\0', '😀'.repeat(70)]);
  if (random.below(3) === 0) {
    const prefix = [...text()].slice(0, random.pick([0, 1, 1, 2, 999])).join('');
    return { type: new PrefixScan(prefix), selects: (key) => key.startsWith(prefix) };
  }
  const term = () => (random.below(3) ? new ScanTerm(text(), random.below(2) === 0) : undefined);
  const [start, end] = [term(), term()];
  const isWithin = (bound, order) => order > 0 || (order === 0 && !bound.exclusive);
  return {
    type: new RangeScan(start, end),
    selects: (key) =>
      (!start || isWithin(start, byBytes(key, start.term))) &&
      (!end || isWithin(end, byBytes(end.term, key))),
  };
}

export async function idsOf(docs, type = new RangeScan(), options = {}) {
  return (await docs.scan(type, { idsOnly: true, ...options })).map(({ id }) => id);
}

export function fill(docs, keys) {
  return Promise.all(keys.map((key) => docs.upsert(key, { key })));
}

/** Keys in their own order. */
export function numbered(count, prefix = 'key:') {
  return Array.from({ length: count }, (_, index) => prefix + `${index}`.padStart(6, '0'));
}
